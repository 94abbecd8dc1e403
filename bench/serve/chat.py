"""`POST /v1/chat/completions` and `/v1/responses`, for the one schema that an arm serves."""

import json
from functools import lru_cache
from typing import Any

from starlette.responses import Response

from bench import chat
from bench.arms.contract import Reply
from bench.cascade.coverage import Reading, is_plain_text
from bench.cascade.reasons import Reason
from bench.chat.calls import UNSUPPORTED, ChatCall
from bench.core.errors import BenchError
from bench.core.json_fields import dig, items
from bench.core.questions import Request
from bench.core.requests import parse_state
from bench.core.validation import InvalidInputError, invalid, listed
from bench.schema import Schema, find_schema
from bench.schema.locating import tool_name
from bench.serve.call import Call
from bench.serve.config import ServerConfig
from bench.serve.records import RecordWriter
from bench.serve.replies import chat_reply, json_or_stream

_MAX_SCHEMA_CHARS = 200_000


def read_call(body: object, config: ServerConfig, field: str = "messages") -> Call:
    """Read a chat call. Its turns are in `field`, which is `messages` or `input`."""
    if not isinstance(body, dict) or body.keys() & {"messages", "input"} != {field}:
        raise invalid((field,), "must be a list of messages")
    call = ChatCall.read(body)
    if not call.turns or any(turn.role == "unknown" for turn in call.turns):
        raise invalid((field,), "must be a list of messages, each with a known role")
    if config.can_relay and _asks_served_questions(body, config):
        if UNSUPPORTED in call.settings:
            return Call.forwarded(body, veto="field")
        is_ours = all(_writer_for(source, config) for source in _schemas_in(body))
        if not (is_ours or _is_certified(call, config)):
            return Call.forwarded(body, veto="uncertified" if config.certificate else "prompt")
    if body.get("n") not in (None, 1):
        raise invalid(("n",), "must be 1, since this server returns a single choice")
    records, tool = _writer_and_tool(body, config)
    is_named = records is not None
    if (records := records or config.records) is None:
        raise _wrong_schema_error("response_format", config)
    try:
        request, veto = _request(call, records, config, field)
    except InvalidInputError:  # such as half an emoji, which a provider may well take
        if not (config.can_relay and is_named):
            raise
        return Call.forwarded(body, veto="input")
    # Some routers spell their schema out in the prompt, which then stands for it.
    knows_prompt = config.certificate or config.preamble.is_known
    if not is_named and (veto in ("prompt", "uncertified") or not knows_prompt):
        raise _wrong_schema_error("response_format", config)
    if not is_plain_text(call.turns):
        if not config.can_relay:
            message = "images, tool results and prefilled replies need a chat API as the fallback"
            raise invalid((field,), message)
        veto = "input"
    if len(_schemas_in(body)) > 1 and not _is_certified(call, config):
        veto = veto or "prompt"  # the router might have called the other tool

    def respond(reply: Reply) -> Response:
        record = json.dumps(records.write(reply.answers), ensure_ascii=False)
        return json_or_stream(body, chat_reply(body, record, tool, reply, config.model))

    return Call(request, respond, veto, body, records.schema)


def _request(
    call: ChatCall, records: RecordWriter, config: ServerConfig, field: str
) -> tuple[Request, Reason | None]:
    """Return what the arm is asked, and why a cascade's threshold does not hold for the call."""
    spoken = chat.spoken_turns(call.turns, records.schema)
    if not spoken and any(turn.role == "user" for turn in call.turns):
        spoken = [chat.Turn("user")]
    if not spoken:
        raise invalid((field,), "must hold a message from the user")
    examples = config.preamble.examples_in(call.system, spoken)
    state = chat.state_of(spoken, records.schema, examples or ())
    veto: Reason | None = "prompt" if examples is None else None
    if config.certificate:
        coverage = config.certificate.coverage
        reading = coverage.certified(call, records.schema)
        if coverage.has_whole_request and not _is_certified(call, config):
            reading = "uncertified"
        state, veto = (reading.state, None) if isinstance(reading, Reading) else (state, reading)
    return Request(state=parse_state(state), questions=records.questions), veto


def _is_certified(call: ChatCall, config: ServerConfig) -> bool:
    """Return whether a certificate has the call's model, tools and other settings."""
    return bool(config.certificate and config.certificate.coverage.settings == call.settings)


def _reply_format(body: dict[str, Any]) -> object:
    given = dig(body, "text", "format")
    is_schema = dig(given, "type") == "json_schema"
    return given if is_schema else dig(body, "response_format", "json_schema")


def _schemas_in(body: dict[str, Any]) -> list[object]:
    """Return the schema of the reply's format, and that of each tool that may be called."""
    tools = [] if body.get("tool_choice") == "none" else items(body, "tools")
    reply_format = _reply_format(body)
    return [
        *([] if reply_format is None else [dig(reply_format, "schema")]),
        *map(_parameters, tools),
    ]


def _parameters(tool: object) -> object:
    return dig(tool, "function", "parameters") or dig(tool, "parameters")


def _asks_served_questions(body: dict[str, Any], config: ServerConfig) -> bool:
    """Return whether the call asks some of the served questions, in any wording.

    Other calls are not relayed, or the server would lend its key to anyone for anything.
    """
    schemas = filter(None, map(_schema_of, _schemas_in(body)))
    return any(schema.questions.keys() & (config.usual_questions or {}) for schema in schemas)


def _writer_and_tool(
    body: dict[str, Any], config: ServerConfig
) -> tuple[RecordWriter | None, str | None]:
    """Return the writer for the call's schema, and the tool that takes the answer, if any."""
    choice = body.get("tool_choice")
    forced = tool_name(choice)
    tools = [] if choice == "none" else items(body, "tools")
    if (reply_format := _reply_format(body)) is not None and not forced and choice != "required":
        if records := _writer_for(dig(reply_format, "schema"), config):
            return records, None
        raise _wrong_schema_error("response_format", config)
    served_tool = config.records and config.records.schema.tool
    for tool in sorted(tools, key=lambda tool: tool_name(tool) != served_tool):
        name = tool_name(tool)
        if not isinstance(name, str) or forced not in (None, name):
            continue
        if records := _writer_for(_parameters(tool), config):
            return records, name
    if tools or forced or body.get("functions"):
        raise _wrong_schema_error("tools", config)
    return None, None


def _writer_for(source: object, config: ServerConfig) -> RecordWriter | None:
    """Return a writer if the schema asks the served questions, however the client spells it."""
    if (schema := _schema_of(source)) is None:
        return None
    if config.records:
        return config.records if _structure(schema) == _structure(config.records.schema) else None
    usual = config.usual_questions or {}
    if not usual or any(schema.questions.get(name) != usual[name] for name in usual):
        return None
    try:
        return RecordWriter(schema, usual, config.fills)
    except BenchError as error:
        raise invalid(("response_format",), str(error)) from None


def _schema_of(source: object) -> Schema | None:
    text = json.dumps(source)
    return _read_schema(text) if len(text) <= _MAX_SCHEMA_CHARS else None


@lru_cache(maxsize=16)
def _read_schema(text: str) -> Schema | None:
    try:
        source = find_schema(json.loads(text))
        return Schema.read(source) if source else None
    except (BenchError, ValueError, RecursionError):
        return None


def _structure(schema: Schema) -> object:
    fields = {name: (field.question, field.values) for name, field in schema.fields.items()}
    return fields, schema.left_out.keys(), schema.constants


def _wrong_schema_error(field: str, config: ServerConfig) -> InvalidInputError:
    if not config.usual_questions:
        return invalid((field,), "this server has no schema. Start it with --questions")
    return invalid(
        (field,),
        f"this server answers one schema, whose questions are {listed(config.usual_questions)}. "
        "The request must ask for that schema, with the same options and descriptions",
    )

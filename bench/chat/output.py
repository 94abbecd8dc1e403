"""Finding the model's final output in a reply, for logs and live calls alike."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from bench.chat import shapes
from bench.chat.messages import ToolCall, Turn, turns_of
from bench.chat.paths import from_json
from bench.core.errors import CaseError, InvalidOutputError
from bench.core.json_fields import dig
from bench.schema import Schema, find_schema
from bench.schema.locating import tool_name

_THOUGHT_START = re.compile(r"\s*<(think|thinking|thought|reasoning)>")
_THOUGHT_END = re.compile(r"</(think|thinking|thought|reasoning)>|<\|channel\|>final<\|message\|>")
_FENCE_START = re.compile(r"```(?:json\b|\w*(?=\s))?", re.IGNORECASE)
_REFUSAL = re.compile(
    r"\b(I|we)(['’]m| am| are)? (can['’]?t|cannot|won['’]t|will not|unable|not able|must decline"
    r"|refuse|sorry)\b",
    re.IGNORECASE,
)
_DECODER = json.JSONDecoder()


def reply_turns(response: object) -> list[Turn]:
    """Return the model's turns in a response, or [] if it is in no known shape."""
    key, output = shapes.OUTPUT.locate(response)
    if key == "choices" and isinstance(output, dict):
        output = output | {"role": "assistant"}
    turns = turns_of(output, "assistant") or turns_of(response, "assistant")
    return after_last_user(turns)


def check_finished(response: object) -> None:
    """Raise `CaseError` for a reply that was cut off or withheld, whatever JSON it may hold."""
    last = response[-1] if isinstance(response, list) and response else response
    reason = str(shapes.FINISH_REASON.first(last)).lower()
    if reason in shapes.CUT_OFF:
        raise InvalidOutputError("the reply was cut off at its limit of tokens")
    if reason in shapes.REFUSED or dig(response, "choices", 0, "message", "refusal"):
        raise InvalidOutputError("the model refused to answer")


def after_last_user(turns: list[Turn]) -> list[Turn]:
    start = len(turns)
    while start and turns[start - 1].role != "user":
        start -= 1
    return turns[start:]


def final_output(
    turns: Sequence[Turn], schema: Schema, *, prefill: str = "", tools: object = None
) -> object:
    """Return the JSON value or the text that the model ended with, or None if it wrote nothing.

    `turns` follow the user's last message, and `tools` are the request's.
    """
    said = [turn for turn in turns if turn.role == "assistant" and (turn.calls or turn.text)]
    if not said:
        return None
    last = said[-1]
    if not last.calls:
        if turns[-2:] == said[-2:] and len(said) > 1:
            prefill = said[-2].text
        written = _parse_with_prefill(prefill, last.text)
        if isinstance(written, dict) or last.text.lstrip().startswith("{"):
            return written
    # An agent may give its answer to a tool, and then sign off in words.
    names = _answering_tools(schema, tools)
    for turn in reversed(said):
        answers = [call for call in turn.calls if _is_answer(call, schema, names)]
        records = [from_json(call.arguments) for call in answers]
        if any(record != records[0] for record in records):
            raise InvalidOutputError("invalid output: it holds several answers that differ")
        if records:
            return records[0]
    if not last.calls:
        return written
    if names is None and isinstance(arguments := from_json(last.calls[0].arguments), str):
        return arguments
    raise CaseError(f"{schema.unrelated()}; it is a call of another tool")


def options_of(output: object, schema: Schema) -> dict[str, str]:
    """Return the picks by question id. A lone question's answer may stand outside any object."""
    if isinstance(output, dict):
        return schema.options_in(output)
    if len(schema.fields) > 1:
        raise InvalidOutputError("invalid output: it is not a JSON object")
    return {name: field.option_in({name: output}) for name, field in schema.fields.items()}


def is_about(record: object, schema: Schema) -> bool:
    """Return whether an object, which may be an error's body, is meant as an answer."""
    if not isinstance(record, dict) or schema.question_keys.isdisjoint(record):
        return False
    return record.keys() <= schema.keys or all(
        field.path[0] in record or name in record for name, field in schema.fields.items()
    )


def parse_output(text: str, in_prose: bool = True) -> Any:
    """Return the JSON in a model's text, past any thinking or fence, or else the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    if not text.lstrip().startswith(("{", "```")) and (end := _THOUGHT_END.search(text)):
        text = text[end.end() :]
    text = text.strip()
    if _THOUGHT_START.match(text):  # cut off while it thought
        return ""
    if fence := _FENCE_START.match(text):
        text = text[fence.end() :].removesuffix("```").strip()
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    before, brace, _ = text.partition("{")
    if in_prose and brace and not before.rstrip().endswith(("[", '":')):
        with suppress(ValueError, RecursionError):
            record, stop = _DECODER.raw_decode(text, len(before))
            if _is_given_as_answer(before, text[stop:]):
                return record
    return text


def _is_given_as_answer(before: str, after: str) -> bool:
    """Return whether the prose round an object gives it as the answer, and not as a quote."""
    if {"{", "}"} & set(after):  # which of two is meant would be a guess
        return False
    is_mid_sentence = re.search(r"[\w,][ `'\"]*\Z", before[-80:]) and re.match(
        r"[ ,`'\"]*\w", after
    )
    return not (is_mid_sentence or _REFUSAL.search(f"{before} {after}"))


def _parse_with_prefill(prefill: str, text: str) -> object:
    if prefill and not isinstance(parse_output(prefill), dict):
        whole = parse_output(prefill + text)
        if isinstance(whole, dict):
            return whole
    return parse_output(text)


def _answering_tools(schema: Schema, tools: object) -> list[object] | None:
    """Return the tools whose calls are the answer, or None if only arguments can tell.

    Another tool may have the answer's fields too, so one with exactly those fields is preferred.
    """
    defined = {
        str(tool_name(tool)): properties
        for tool in (tools if isinstance(tools, list) else ())
        if isinstance(properties := dig(find_schema(tool), "properties"), dict)
    }
    if not defined or schema.tool in defined:
        return [schema.tool] if schema.tool else None
    if exact := [name for name, keys in defined.items() if keys.keys() == _top_keys(schema)]:
        return [*exact]
    if schema.tool:
        return [schema.tool]
    wanted = {field.path[0] for field in schema.fields.values()}
    return [name for name, keys in defined.items() if wanted <= keys.keys()]


def _top_keys(schema: Schema) -> set[str]:
    return set(
        dig(schema.source, "properties") or (field.path[0] for field in schema.fields.values())
    )


def _is_answer(call: ToolCall, schema: Schema, names: list[object] | None) -> bool:
    if names is not None and call.name is not None:
        return call.name in names
    arguments = from_json(call.arguments)
    if isinstance(arguments, str):  # broken JSON
        return any(f'"{key}"' in arguments for key in schema.question_keys)
    return is_about(arguments, schema)

"""A log of chat calls as cases. The user's message is the state, and the reply is recorded."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from jmespath.exceptions import JMESPathError

from bench import chat
from bench.chat import Turn, shapes
from bench.chat.messages import find_request, request_turns, system_prompt
from bench.chat.output import after_last_user, check_finished, is_about, parse_output
from bench.chat.paths import Paths, from_json, outer_paths, search
from bench.chat.state import count_retries
from bench.core.errors import BenchError, CaseError, RequestRefusedError
from bench.core.json_fields import dig, number
from bench.core.questions import Recorded
from bench.core.requests import check_json
from bench.core.validation import ErrorList, invalid, quoted
from bench.schema import Schema, find_schema
from bench.schema.locating import tool_holding
from bench.settings.model import TaskSettings
from bench.tasks.readers.cases import RawCase
from bench.tasks.readers.conversations import conversation_id, find_conversations
from bench.tasks.readers.latency import duration_in, take_latency_ms
from bench.tasks.readers.path_hints import path_hints, reply_paths
from bench.tasks.readers.questions_file import QuestionsFile, schema_questions
from bench.tasks.readers.served import fair_sample
from bench.tasks.readers.times import is_time_key

_ID_KEYS = ("id", "case_id", "custom_id", "request_id")
_FAILURE_KEYS = shapes.FAILURE.keys | shapes.STATUS.keys
_METADATA = ("metadata", "meta", "metrics", "timing", "timings", "stats", "extra", "attributes")
_CHUNK = Paths("delta", "choices[0].delta", "candidates[0].content.parts")
_REDACTED = re.compile(r"redact|masked|omitted|\*\*\*", re.IGNORECASE)
_NEEDS_QUESTIONS = "Give --questions a JSON Schema, FILE.py:Model, or a questions file."
_SYSTEM_PROMPTS_KEPT = 16
MAX_SKIPPED_SHARE = 0.1
_REPEATS_BY_CHANCE = 3
_NOTES = {
    "failed": "replies hold no valid answer, so `recorded` fails those cases.",
    "conversations": "calls have earlier turns, so their state is the conversation.",
    "retries": "calls end in a retry after a validation error. The state leaves it out.",
    "unchained": "calls continue a response that is not in the log, so earlier turns are missing.",
    "own answers": "calls were answered locally, and those answers are not used as labels.",
    "media": "calls hold more than text, such as an image. Only the text is the state.",
    "cache hits": "calls were answered from a cache, so their latency is left out.",
}


class _NoAnswerError(CaseError):
    """A logged reply holds nothing that the model wrote."""


def is_call(row: object) -> bool:
    return isinstance(row, dict) and "state" not in row and bool(find_request(row)[2])


def _is_stream(response: object) -> bool:
    if isinstance(response, str):
        return response.startswith(("data: {", "event: "))
    return isinstance(response, list) and any(_CHUNK.first(chunk) for chunk in response)


def check_paths(source: TaskSettings) -> None:
    for flag, path in (("--state-path", source.state_path), ("--reply-path", source.reply_path)):
        try:
            if path is not None:
                search(path, {})
        except (JMESPathError, RecursionError) as error:
            cause = str(error).partition("\n")[0].rstrip(":.")
            raise BenchError(
                f"{flag} {quoted(path)} is not JMESPath: {cause}. "
                'A key with a dot or a dash needs double quotes, as in attributes."input.value".'
            ) from None


def logged_questions(sample: Iterable[object], name: str) -> QuestionsFile:
    """Return the questions in the `response_format` or tool of the first request with one."""
    for row in sample:
        try:
            request = find_request(row)[1] or row
            source = find_schema(request)
        except (BenchError, RecursionError):
            raise BenchError(
                f"{name} is a log of calls with several tools. {_NEEDS_QUESTIONS}"
            ) from None
        if source:
            return schema_questions(
                source, f"The schema in {name}", tool=tool_holding(request, source)
            )
    raise BenchError(f"{name} is a log of chat calls that hold no schema. {_NEEDS_QUESTIONS}")


@dataclass
class LogReader:
    """Reads a log's rows as cases. Give each row to `row`, and then all of them to `finished`."""

    source: TaskSettings
    shared: QuestionsFile
    errors: ErrorList
    sample: Sequence[dict[str, Any]]
    is_schema_logged: bool

    def __post_init__(self) -> None:
        self.system_prompts: dict[str, None] = {}
        self.examples: list[Turn] = []
        self.notes: list[str] = []
        shared = self.shared
        self._schema = shared.schema or Schema.implied_by(shared.questions, shared.gold_from)
        self._counts, self._latency_notes = Counter[str](), Counter[str | None]()
        paths = (self.source.state_path or "", self.source.reply_path or "")
        self._pointed_keys = re.findall(r"(?m)^(?:from_json\()*\W?(\w+)", "\n".join(paths))
        self._opening: dict[Turn, Turn] = {}
        self._chains: dict[str, list[Turn]] = {}
        self._context: dict[str, tuple[list[str], str | None, object]] = {}
        """By place: the user's messages, the conversation's id, and what `bench serve` noted."""

    def lift_times(self, fields: dict[str, Any]) -> None:
        """Copy dates and durations to the row from its metadata, and from beside its request."""
        paths = [*_METADATA, *outer_paths(self.source.state_path or "")]
        for holder in (
            search(path, fields) for path in paths if path in fields or path not in _METADATA
        ):
            for key, value in list(holder.items()) if isinstance(holder, dict) else ():
                if is_time_key(key) or duration_in(key):
                    fields.setdefault(key, value)

    def row(self, place: str, fields: dict[str, Any]) -> RawCase:
        key, request, turns = find_request(fields)
        turns = self._chained(request, fields, turns)
        if self.is_schema_logged:
            self._require_same_schema(place, request or fields)
        served = fields.pop(shapes.SERVED, None)
        state: object = dig(served, "state")
        if self.source.state_path:
            state = search(self.source.state_path, fields)
            if state in (None, "", [], {}):
                raise invalid((), "has nothing at --state-path")
            pointed = request_turns(from_json(state)) or chat.turns_of(state)
            state, turns = (None, pointed) if pointed else (state, turns)
        elif not turns and self.source.reply_path and not any(map(is_call, self.sample)):
            self._refuse("needs --state-path too, since its messages are not in a known place")
        elif not turns:
            raise invalid((), "has no messages, though other rows are chat calls")
        if state is None:
            state = self._spoken(turns)
        self._note_system_prompt(request, fields, turns)
        messages = [turn.text for turn in turns if turn.role == "user"]
        self._context[place] = messages, conversation_id(fields, request), served
        row = RawCase(place, state)
        try:
            row.recorded = self._recorded(fields, request, after_last_user(turns))
        except RequestRefusedError as error:  # every further row could take as long
            raise BenchError(f"{self.errors.file_name}, {place}: {error}.") from None
        self._counts["own answers"] += served is not None and row.recorded is None
        ids = [fields.pop(name) for name in _ID_KEYS if name in fields]
        row.id = next(iter(ids), None)
        fields.pop(key or "", None)
        for name in self._pointed_keys:
            fields.pop(name, None)
        return row

    def finished(self, rows: list[RawCase]) -> list[RawCase]:
        """Make the final states, once the examples are known. Refuse a log that was misread."""
        skipped = self.errors.forgive_lines(int(MAX_SKIPPED_SHARE * len(rows)))
        try:
            self.errors.raise_any()
        except BenchError as error:
            if rows or not self.sample:
                raise
            raise BenchError(f"{error}{self._hints()}") from None
        conversations = [row for row in rows if isinstance(row.state, tuple)]
        spoken: list[Any] = [row.state for row in conversations]
        self.examples = chat.shared_examples(spoken, self._schema)
        for row, turns in zip(conversations, spoken, strict=True):
            row.state = chat.state_of(turns, self._schema, self.examples)
            self._counts["retries"] += count_retries(turns[len(self.examples) :], self._schema) > 0
            self._counts["conversations"] += isinstance(row.state, list)
        self._mark_conversations_and_sample(rows)
        self._refuse_identical_states(rows)
        if self._counts["failed"] == self._counts["replies"]:
            self._refuse_missed_replies()
        self._write_notes(len(rows), skipped)
        return rows

    def _mark_conversations_and_sample(self, rows: list[RawCase]) -> None:
        ordered = sorted(rows, key=lambda row: row.time or 0)
        context = [self._context[row.place] for row in ordered]
        examples = [turn.text for turn in self.examples if turn.role == "user"]
        own = [
            texts[len(examples) :] if texts[: len(examples)] == examples else texts
            for texts, _, _ in context
        ]
        groups = find_conversations(own, [name for _, name, _ in context])
        replied = [row.recorded is not None for row in ordered]
        sample = fair_sample([note for _, _, note in context], replied)
        for row, group, is_sampled in zip(ordered, groups, sample, strict=True):
            row.group = row.group or (group and f"{self.errors.file_name}: {group}")
            row.is_sampled = is_sampled

    def _chained(self, request: object, fields: object, turns: list[Turn]) -> list[Turn]:
        """Put back the turns that a call of the Responses API names by `previous_response_id`."""
        if not isinstance(request, dict) or "input" not in request:
            return turns
        if previous := request.get("previous_response_id"):
            earlier = self._chains.get(str(previous), [])
            if not earlier and not any(turn.role == "user" for turn in turns):
                raise invalid((), f"continues {quoted(previous)}, which no earlier line holds")
            self._counts["unchained"] += not earlier
            turns = [*earlier, *turns]
        response = from_json(shapes.RESPONSE.first(fields))
        response = dig(response, "body") or response
        if isinstance(name := dig(response, "id"), str):
            self._chains[name] = [*turns, *chat.reply_turns(response)]
        return turns

    def _spoken(self, turns: list[Turn]) -> tuple[Turn, ...]:
        if any(turn.role == "unknown" for turn in turns):
            raise invalid((), "has a message whose role is not known")
        spoken = chat.spoken_turns(turns, self._schema)
        if not spoken or not spoken[-1].text:
            raise invalid((), "the user's last message is missing, or holds no text")
        check_json("".join([turn.text for turn in spoken]), ("state",))
        self._counts["media"] += any(turn.has_media and turn.role == "user" for turn in turns)
        # Examples repeat in every call, and one copy of them is enough.
        self._opening = self._opening or {turn: turn for turn in spoken}
        return tuple(self._opening.get(turn, turn) for turn in spoken)

    def _require_same_schema(self, place: str, request: object) -> None:
        try:
            found = find_schema(request)
        except (BenchError, RecursionError):
            found = {}
        if found not in (None, self._schema.source):
            name = self.errors.file_name
            raise BenchError(
                f"{name}, {place}: its schema differs from the first call's. {_NEEDS_QUESTIONS}"
            )

    def _note_system_prompt(self, request: object, fields: object, turns: list[Turn]) -> None:
        text = system_prompt(request if shapes.SYSTEM.first(request) else fields, turns)
        if text and len(self.system_prompts) < _SYSTEM_PROMPTS_KEPT:
            self.system_prompts[text] = None

    def _recorded(
        self, fields: dict[str, Any], request: object, trailing: list[Turn]
    ) -> Recorded | None:
        key, outer = shapes.RESPONSE.locate(fields)
        outer = None if outer == "" else from_json(outer)  # a table's blank cell
        body = response = from_json(dig(outer, "body")) or outer
        if self.source.reply_path:
            response = search(self.source.reply_path, fields)
            is_text = isinstance(response, str) and not chat.reply_turns(from_json(response))
            response = (
                {"role": "assistant", "content": response} if is_text else from_json(response)
            )
        elif outer is None and fields.keys() & {"choices", "candidates"}:
            response = {name: fields.pop(name, None) for name in ("choices", "candidates")}
        is_reply_due = self.source.reply_path or not fields.keys().isdisjoint(shapes.RESPONSE_KEYS)
        has_failed = self._has_failed(fields) or self._has_failed(outer)
        if response is None and (has_failed or self.source.reply_path):
            trailing = []
        if response is None and not (has_failed or is_reply_due or trailing):
            return None
        options, error = {}, None
        try:
            options = chat.options_of(
                self._output(response, request, trailing, has_failed), self._schema
            )
        except RequestRefusedError:
            raise
        except _NoAnswerError:
            # These words are part of a task's hash, and must not change.
            error = "the logged call has no answer: it failed, or was refused"
            if not has_failed and not dig(response, "error"):
                error = "no reply was found in the logged call"
                self._refuse_reply_elsewhere(fields, key)
        except CaseError as failure:
            error = str(failure)
        usage = shapes.USAGE.first(response) or shapes.USAGE.first(body)
        tokens = chat.token_usage(usage or from_json(shapes.USAGE.first(fields)) or fields)
        hit = shapes.CACHE_HIT.first(fields) or shapes.CACHE_HIT.first(body)
        cache_hit = str(hit).lower() in ("true", "1", "hit", "yes")
        self._counts["replies"] += 1
        self._counts["found"] += response is not None
        self._counts["failed"] += error is not None
        self._counts["cache hits"] += cache_hit
        for name in (key, "usage", "cache_hit"):
            fields.pop(name or "", None)
        latency_ms, latency_note = take_latency_ms(fields)
        self._latency_notes[latency_note] += 1
        return Recorded(
            options=options,
            error=error,
            latency_ms=latency_ms,
            prompt_tokens=tokens.prompt_tokens,
            generated_tokens=tokens.generated_tokens,
            cached_tokens=tokens.cached_tokens,
            cache_hit=cache_hit,
        )

    def _output(
        self, response: object, request: object, trailing: list[Turn], has_failed: bool
    ) -> object:
        turns = trailing if response is None else chat.reply_turns(response)
        if isinstance(response, dict) and response.keys() <= self._schema.keys:
            turns = []  # an answer may have a field called `role` or `content`
        if _is_stream(response):
            raise invalid((), "holds its reply as the chunks of a stream. Log the whole reply")
        if turns or not is_about(response, self._schema):
            check_finished(response)
        if turns or response in (None, "", {}, []):
            is_begun = response is not None and trailing and trailing[-1].role == "assistant"
            prefill = trailing[-1].text if is_begun else ""
            tools = shapes.TOOLS.first(request)
            output = chat.final_output(turns, self._schema, prefill=prefill, tools=tools)
            if output is None:
                raise _NoAnswerError
            return output
        # It is in no API's envelope, so it may be the answer or anything else.
        output = parse_output(response, in_prose=False) if isinstance(response, str) else response
        if isinstance(output, dict) and not is_about(output, self._schema):
            is_envelope = output.keys() & {"role", "choices", "error"}
            raise _NoAnswerError if is_envelope else self._schema.unrelated()
        if has_failed:
            raise _NoAnswerError
        return output

    def _has_failed(self, holder: object) -> bool:
        """Return whether `error` or `status` shows a failure, unless the schema has that field."""
        if not isinstance(holder, dict) or _FAILURE_KEYS.isdisjoint(holder):
            return False
        error_key, error = shapes.FAILURE.locate(holder)
        status_key, status = shapes.STATUS.locate(holder)
        is_bad_status = status_key not in self._schema.keys and 400 <= (number(status) or 0) < 600
        return is_bad_status or (bool(error) and error_key not in self._schema.keys)

    def _refuse_reply_elsewhere(self, fields: dict[str, Any], response_key: str | None) -> None:
        searched = {
            key: fields[key] for key in fields if key in (response_key, *self._pointed_keys)
        }
        if reply_paths(searched, self._schema.question_keys):
            if self.source.reply_path:
                self._refuse("has replies that are not at --reply-path")
            self._refuse("holds its replies in a shape that is not known")

    def _refuse_identical_states(self, rows: list[RawCase]) -> None:
        if len(rows) < 2 or any(row.state != rows[0].state for row in rows):
            return
        answers = {
            str(row.recorded.options) for row in rows if row.recorded and row.recorded.options
        }
        is_redacted = _REDACTED.search(str(rows[0].state))
        if len(rows) > _REPEATS_BY_CHANCE or len(answers) > 1 or is_redacted:
            self._refuse(
                f"has the same state in every call, {quoted(rows[0].state)}. "
                "The log is redacted, or the user's message is elsewhere"
            )

    def _refuse_missed_replies(self) -> None:
        if self.source.reply_path:
            if not self._counts["found"]:
                self._refuse("has nothing at --reply-path")
            return
        if self.is_schema_logged and self._counts["replies"]:
            name = self.errors.file_name
            raise BenchError(
                f"No reply in {name} fits the schema in its requests. {_NEEDS_QUESTIONS}"
            )
        gold_keys = {"gold", *self.shared.gold_names, *self.source.gold_columns.values()}
        for row in self.sample:
            response = shapes.RESPONSE.first(row)
            read = {*gold_keys, find_request(row)[0], "choices", "candidates", shapes.SERVED}
            if chat.reply_turns(from_json(dig(response, "body") or response)):
                return
            if is_about(from_json(response), self._schema):
                return
            rest = {key: value for key, value in row.items() if key not in read}
            if reply_paths(rest, self._schema.question_keys):
                self._refuse("holds its replies in a shape that is not known")

    def _refuse(self, cause: str) -> NoReturn:
        raise BenchError(f"{self.errors.file_name} {cause}.{self._hints()}")

    def _hints(self) -> str:
        hints = path_hints(self.sample, self._schema.question_keys)
        return hints and f"\nThese paths may work:{hints}"

    def _write_notes(self, calls: int, skipped: list[str]) -> None:
        replies = "It holds no replies."
        if self._counts["replies"]:
            replies = "The replies are the recorded answers, which are not gold."
        self.notes.append(f"Read as a log of chat calls. {replies}")
        if self.is_schema_logged:
            self.notes.append("The questions are from the schema in the log's requests.")
        if self.examples:
            count = len(self.examples)
            self.notes.append(
                f"The {count} turns that open the calls are examples, so states leave them out. "
                "To show them to an arm, give --examples."
            )
        if len(self.system_prompts) > 1:
            self.notes.append(
                "The system prompt differs between calls, but no arm sees it, since it is not "
                "part of the state. If the answers depend on it, include it with --state-path."
            )
        if skipped:
            self.notes.append(
                f"Skipped {len(skipped):,} unreadable lines. The first is {skipped[0]}."
            )
        for note, count in self._latency_notes.most_common(3):
            self.notes += [f"{count:,} of {calls:,} calls {note}"] if note else []
        for kind, text in _NOTES.items():
            if self._counts[kind]:
                self.notes.append(f"{self._counts[kind]:,} of {calls:,} {text}")

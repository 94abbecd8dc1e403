"""Reading logs for `--certify`: whole calls in the order of time, with settings and prompt."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bench import chat
from bench.chat import shapes
from bench.chat.calls import ChatCall
from bench.chat.messages import find_request, request_turns
from bench.chat.output import after_last_user
from bench.chat.paths import from_json, search
from bench.core.errors import BenchError
from bench.core.json_fields import dig, items
from bench.core.questions import Case, Content
from bench.core.validation import ErrorList
from bench.schema import find_schema
from bench.schema.locating import tool_holding, tool_name
from bench.settings.model import TaskSettings
from bench.tasks.readers.cases import CaseMaker
from bench.tasks.readers.conversations import conversation_id
from bench.tasks.readers.json_rows import JsonRows
from bench.tasks.readers.logs import MAX_SKIPPED_SHARE, check_paths
from bench.tasks.readers.opening import file_label, opened
from bench.tasks.readers.questions_file import QuestionsFile, schema_questions
from bench.tasks.readers.reading import read_content, require_file
from bench.tasks.readers.tables import Table
from bench.tasks.readers.times import find_times, read_times


@dataclass(frozen=True)
class LoggedCall:
    place: str
    call: ChatCall
    times: dict[str, object]
    """Its times as they were logged, by key."""
    conversation_id: str | None
    served: object
    """What `bench serve` logged about its routing."""
    line: dict[str, Any] | None
    """None where the server answered alone, so that the line holds no reply."""
    time: float | None = None


def read_calls(source: TaskSettings) -> tuple[list[LoggedCall], list[str]]:
    """Read every `--task`, and return the calls and notes on them.

    Unless nearly all calls have a time, the files' order is the time.
    """
    check_paths(source)
    shared: dict[str, Any] = {}
    calls = [call for path in source.tasks for call in _calls_in(path, source, shared)]
    times, notes = read_times([call.times for call in calls])
    calls = [replace(call, time=time) for call, time in zip(calls, times, strict=True)]
    if times.count(None) > 0.1 * len(calls):
        return calls, notes
    order: list[float] = []
    for time in times:  # an undated call stays behind the one before it
        order.append(time or (order[-1] if order else 0))
    return [calls[row] for row in sorted(range(len(calls)), key=order.__getitem__)], notes


def _calls_in(path: str, source: TaskSettings, shared: dict[str, Any]) -> Iterator[LoggedCall]:
    require_file(path)
    name, errors, found = file_label(path), ErrorList(file_label(path)), 0
    with opened(path) as file, read_content(file, path, source, (), errors) as content:
        for place, line in () if isinstance(content.body, Table) else content.body:
            if isinstance(line, dict) and (
                call := _call(f"{place} of {name}", line, source, shared)
            ):
                found += 1
                yield call
    # At least one line, since a server may still be writing the last.
    errors.forgive_lines(max(1, int(MAX_SKIPPED_SHARE * found)))
    errors.raise_any()
    if not found and source.state_path:
        raise BenchError(
            "With --certify, --state-path must point to a call's request or its messages, since a "
            "server sees nothing else. The parts of a prompt that vary are found without it."
        )
    if not found:
        raise BenchError(
            f"--certify needs a log of chat calls, and {name} holds none. "
            "`bench serve --upstream URL --log FILE` writes one."
        )


def _call(
    place: str, line: dict[str, Any], source: TaskSettings, shared: dict[str, Any]
) -> LoggedCall | None:
    if source.state_path:
        request = from_json(search(source.state_path, line))
        line = line | {"request": request}
    else:
        request = find_request(line)[1]
    if not request_turns(request):
        return None
    served = line.get(shapes.SERVED)
    call = ChatCall.read(request, str(dig(served, "path") or ""), is_whole=request is not line)
    has_reply = not line.keys().isdisjoint({*shapes.RESPONSE.keys, *shapes.FAILURE.keys, "choices"})
    if not (has_reply or served or source.reply_path):  # the reply is then the last turn
        call = replace(call, turns=call.turns[: len(call.turns) - len(after_last_user(call.turns))])
    # One copy of each schema and prompt is enough.
    settings = shared.setdefault(call.settings_hash, call.settings)
    call = ChatCall(settings, shared.setdefault(call.system, call.system), call.turns)
    if isinstance(request, dict):
        request |= {name: settings[name] for name in settings.keys() & request.keys()}
    is_local = served is not None and not has_reply
    name = conversation_id(line, request)
    return LoggedCall(place, call, find_times(line), name, served, None if is_local else line)


def questions_asked(calls: Sequence[LoggedCall]) -> QuestionsFile | None:
    """Return the schema that calls of one kind ask for. Of several tools, the one most called."""
    settings = calls[0].call.settings
    try:
        source = find_schema(settings)
    except BenchError:
        replies = (from_json(shapes.RESPONSE.first(logged.line)) for logged in calls)
        turns = (turn for reply in replies for turn in chat.reply_turns(reply))
        called = Counter(json.dumps(call.name) for turn in turns for call in turn.calls)
        tool = max(
            items(settings, "tools"),
            key=lambda tool: called[json.dumps(tool_name(tool))],
            default=None,
        )
        source = find_schema(tool)
    if not source:
        return None
    name = f"The schema in {calls[0].place}"
    return schema_questions(source, name, tool=tool_holding(settings, source))


def as_cases(
    calls: Sequence[LoggedCall],
    states: Mapping[int, Content],
    asked: QuestionsFile,
    source: TaskSettings,
) -> dict[int, Case]:
    """Return the calls that are in `states` and have the router's reply, as cases by index."""
    rows = (
        (calls[row].place, {**line, "id": str(row), shapes.SERVED: {"state": state}})
        for row, state in states.items()
        if (line := calls[row].line)
    )
    errors = ErrorList("The log")
    source = source.model_copy(update={"state_path": None, "id_column": None})
    cases = CaseMaker(asked, errors).cases(JsonRows(rows, source, asked, errors))
    return {int(case.id): case for case in cases if case.recorded}

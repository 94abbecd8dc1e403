"""What `bench tasks` prints."""

import json
import sys
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field

from bench.questions import Gold, Question, Regex, Score, gold_option
from bench.report import terminal, text
from bench.tasks import Task
from bench.tasks.catalog import catalog

_QUESTIONS_SHOWN = 60
_GOLD_SHOWN = 5
_NAME_CHARS = 30


@dataclass
class _Tally:
    asked: int = 0
    option_counts: set[int] = field(default_factory=set)
    gold: Counter[str] = field(default_factory=Counter)


def print_catalog(*, as_json: bool) -> None:
    entries = catalog().values()
    if as_json:
        for entry in entries:
            print(json.dumps(asdict(entry)))
        return
    rows = [
        (entry.name, text.count(entry.cases), entry.summary, f"{entry.licence}. {entry.credit}")
        for entry in entries
    ]
    table = terminal.table(
        ["task", "cases", "about", "licence and credit"], rows, text_columns=(0, 2, 3)
    )
    console = terminal.console()
    console.print(table)
    console.print("\nA public set is downloaded when it is first used. --task also takes a file.")


def print_task(task: Task) -> None:
    tallies = _tally(task)
    asked = sum(tally.asked for tally in tallies.values())
    labelled = sum(tally.gold.total() for tally in tallies.values())
    console = terminal.console()
    counts = f"{text.counted(len(task.cases), 'case')}, {text.counted(asked, 'question')}"
    console.print(f"{text.printable(task.name)}: {counts}, {labelled:,} with gold")
    if task.notes:
        console.print(terminal.bullets(task.notes))
    rows = [
        (
            name,
            kind,
            _span(it.option_counts),
            f"{it.asked:,}",
            f"{it.gold.total():,}",
            _gold(it.gold),
        )
        for (name, kind), it in list(tallies.items())[:_QUESTIONS_SHOWN]
    ]
    headers = ["question", "type", "options", "asked", "gold", "commonest gold"]
    table = terminal.table(headers, rows, text_columns=(0, 1, 5))
    console.print()
    console.print(table)
    if len(tallies) > len(rows):
        console.print(f"and {len(tallies) - len(rows):,} more")


def print_draft(draft: str) -> None:
    """It is bound for a file, so it is UTF-8 whatever the locale."""
    sys.stdout.buffer.write(draft.encode())


def _tally(task: Task) -> dict[tuple[str, str], _Tally]:
    tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
    for case in task.cases:
        for name, question in case.request.questions.items():
            tally = tallies[name, question.type]
            tally.asked += 1
            if not isinstance(question, Regex):
                tally.option_counts.add(len(question.options))
            if name in case.gold:
                tally.gold[_gold_name(question, case.gold[name])] += 1
    return tallies


def _gold_name(question: Question, gold: Gold) -> str:
    level = question.criteria[int(gold)] if isinstance(question, Score) else None
    return level if isinstance(level, str) else gold_option(gold)


def _gold(counts: Counter[str]) -> str:
    shown = [
        f"{name[:_NAME_CHARS]}{'...' * (len(name) > _NAME_CHARS)} ({count:,})"
        for name, count in counts.most_common(_GOLD_SHOWN)
    ]
    if len(counts) > len(shown):
        shown.append(f"{len(counts) - len(shown):,} more")
    return ", ".join(shown) or text.UNKNOWN


def _span(counts: set[int]) -> str:
    if not counts:
        return text.UNKNOWN
    return str(min(counts)) if len(counts) == 1 else f"{min(counts)}–{max(counts)}"

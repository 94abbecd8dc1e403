"""What `bench backends` and `bench tasks` list."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from bench.arms.options import CommonOptions
from bench.arms.plugin import backend_names, find_plugin
from bench.core.errors import BenchError
from bench.core.questions import Gold, Question, Regex, Score, gold_option
from bench.core.validation import listed
from bench.report.document import Grid, Notes, Part, Section, section
from bench.report.text import UNKNOWN, count, counted
from bench.tasks import Task
from bench.tasks.catalog import catalog


@dataclass(frozen=True)
class Listing:
    name: str
    ready: bool
    fix: str | None = None
    """What would make it ready."""
    summary: str = ""
    methods: dict[str, str] = field(default_factory=dict)
    """Each method's kind. The first is the default."""
    keys: dict[str, str] = field(default_factory=dict)
    required_keys: tuple[str, ...] = ()


def describe_backends(only: str | None = None) -> list[Listing]:
    if only is not None:
        return [_listing(only)]
    listings = []
    for name in backend_names():
        try:
            listings.append(_listing(name))
        except BenchError as error:  # one broken plugin must not hide the rest
            listings.append(Listing(name, ready=False, fix=str(error)))
    return listings


def backends_document(listings: list[Listing], *, explain_keys: bool) -> list[Section]:
    rows = [
        (listing.name, "yes" if listing.ready else "no", _methods(listing), _keys(listing))
        for listing in listings
    ]
    parts: list[Part] = [Grid(("backend", "ready", "methods", "keys"), rows, 4)]
    notes = [f"{listing.name}: {listing.fix}" for listing in listings if listing.fix]
    notes.append("The first method is the default. (r) marks a readout, * a required key.")
    notes.append(f"Every backend also takes {', '.join(CommonOptions.help())}.")
    if explain_keys:
        [listing] = listings
        parts.append(f"{listing.name}: {listing.summary}")
        if listing.keys:
            parts.append(Grid(("key", "meaning"), list(listing.keys.items()), 2))
    else:
        notes.append("`bench backends NAME` explains a backend and its keys.")
    return [*section("", *parts), *section("", Notes(notes))]


def _listing(name: str) -> Listing:
    plugin = find_plugin(name)
    return Listing(
        name,
        ready=plugin.ready,
        fix=None if plugin.ready else plugin.install_hint,
        summary=plugin.summary,
        methods=dict(plugin.methods),
        keys={key: variant.options_model.help()[key] for key, variant in plugin.variants.items()}
        | plugin.options_model.help(),
        required_keys=plugin.options_model.required(),
    )


def _methods(listing: Listing) -> str:
    return ", ".join(
        name + ("(r)" if kind == "readout" else "") for name, kind in listing.methods.items()
    )


def _keys(listing: Listing) -> str:
    return ", ".join(key + ("*" if key in listing.required_keys else "") for key in listing.keys)


_QUESTIONS_SHOWN = 60
_GOLD_SHOWN = 5
_NAME_CHARS = 30


@dataclass
class _Tally:
    asked: int = 0
    option_counts: set[int] = field(default_factory=set)
    gold: Counter[str] = field(default_factory=Counter)


def catalog_document() -> list[Section]:
    rows = [
        (entry.name, count(entry.cases), entry.summary, f"{entry.licence}. {entry.credit}")
        for entry in catalog().values()
    ]
    grid = Grid(["task", "cases", "about", "licence and credit"], rows, more_text_columns=(2, 3))
    advice = "A public set is downloaded when it is first used. --task also takes a file."
    return section("", grid, advice)


def task_document(task: Task) -> list[Section]:
    tallies = _tally(task)
    asked = sum(tally.asked for tally in tallies.values())
    labelled = sum(tally.gold.total() for tally in tallies.values())
    counts = f"{counted(len(task.cases), 'case')} with {counted(asked, 'question')} in all"
    rows = [
        (
            name,
            kind,
            _span(tally.option_counts),
            f"{tally.asked:,}",
            f"{tally.gold.total():,}",
            _gold(tally.gold),
        )
        for (name, kind), tally in list(tallies.items())[:_QUESTIONS_SHOWN]
    ]
    headers = ["question", "type", "options", "asked", "gold", "commonest gold"]
    free = listed(task.free_fields)
    return section(
        "",
        f"{task.name}: {counts}, of which {labelled:,} have gold",
        Notes(list(task.notes)),
        Grid(headers, rows, 2, more_text_columns=(5,)),
        f"and {len(tallies) - len(rows):,} more" if len(tallies) > len(rows) else None,
        f"To generate {free} too, use an arm such as guidance:schema." if free else None,
    )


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
        f"{name[:_NAME_CHARS]}{('...' if len(name) > _NAME_CHARS else '')} ({times:,})"
        for name, times in counts.most_common(_GOLD_SHOWN)
    ]
    if len(counts) > len(shown):
        shown.append(f"{len(counts) - len(shown):,} more")
    return ", ".join(shown) or UNKNOWN


def _span(counts: set[int]) -> str:
    if not counts:
        return UNKNOWN
    return str(min(counts)) if len(counts) == 1 else f"{min(counts)}–{max(counts)}"

"""The study's tables, as Markdown. Ranges are 95% intervals."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

from bench.analysis.causes import Cause
from bench.analysis.quality import Accuracy
from bench.analysis.speed import block_seconds
from bench.analysis.verdict import ArmFigures, PairFigures
from bench.report.text import count, number, percent, percent_range, ratio_range, times
from study import steps
from study.findings import Finding, finding, findings
from study.steps import Step

GENERATORS = {
    "guidance": "guidance",
    "outlines": "outlines",
    "llamacpp": "llama.cpp",
    "guidance-llama.cpp": "guidance on llama.cpp",
}
"""Names for a reader, by label."""
_LIBRARIES = ("torch", "transformers", "guidance", "outlines", "llguidance", "llama-cpp-python")


def headline() -> str:
    rows = (
        [
            f"`{step.name}`",
            step.case,
            *(times(found.pair("decision", label).speed.ratio) for label in GENERATORS),
            percent(found.pair("decision", "guidance").overall.agreement),
        ]
        for step in steps.TASKS
        for found in [finding(step)]
    )
    return _table(["task", "a case is", *GENERATORS.values(), "same answer"], rows, text_columns=2)


def speed() -> str:
    rows = (
        [_linked(step), step.case, count(found.arm("decision").cases), *_race(found)]
        for step in steps.TASKS
        for found in [finding(step)]
    )
    return _table(["task", "a case is", "cases", "ms", *GENERATORS.values()], rows, text_columns=2)


def work() -> str:
    labels = ("decision", "guidance", "outlines")
    rows = (
        [f"`{step.name}`", *(cell for label in labels for cell in _work(finding(step).arm(label)))]
        for step in steps.TASKS
    )
    headers = [header for label in labels for header in (f"{label}: tokens", "passes")]
    return _table(["task", *headers], rows)


def same_engine() -> str:
    engines = {run.header.label: run.header.engine for run in finding(steps.TASKS[0]).runs}
    # Rows that name no kernel are from a release whose generators ran on transformers' own layers.
    alike = "decision" if engines["guidance"].kernel else "decision-plain"
    pairs = {
        f"on transformers: `{alike}` against guidance": (alike, "guidance"),
        "on llama.cpp: its readout against its grammar": ("llamacpp:readout", "llamacpp"),
        "our layers: `decision` against `decision-plain`": ("decision", "decision-plain"),
    }
    rows = (
        [f"`{step.name}`", *(_ratio(finding(step).pair(*labels)) for labels in pairs.values())]
        for step in steps.TASKS
    )
    return _table(["task", *pairs], rows)


def load_and_size() -> str:
    rows = (
        [_linked(step), count(finding(step).arm("decision").cases), *_race(finding(step))]
        for step in (steps.LOAD, steps.LARGER)
    )
    return _table(["step", "cases", "ms", *GENERATORS.values()], rows)


def sweeps() -> str:
    rows = (
        [
            f"[{point['axis']}](../results/study/{step.name}/plot.png)",
            count(point["value"]),
            *_race(found),
            " / ".join(
                percent(_gold(found.arm(name)).accuracy) for name in ("decision", "guidance")
            ),
        ]
        for step in steps.SWEEPS
        for found in findings(step)
        if (point := found.runs[0].header.sweep)
    )
    facts = "facts found: `decision` / guidance"
    return _table(["axis", "point", "ms", *GENERATORS.values(), facts], rows)


def constraints() -> str:
    rows = (
        [
            f"`{found.runs[0].header.task}`",
            f"`{arm.label}`",
            _ratio(pair),
            *_work(arm),
            _agreement(pair),
            _accuracy(_gold(arm)),
        ]
        for found in map(finding, steps.CONSTRAINTS)
        for pair in found.verdict.main_pairs
        for arm in [found.arm(pair.against_label)]
    )
    headers = ["`decision` is as fast", "tokens a case", "passes a case", "same answer", "accuracy"]
    return _table(["task", "against", *headers], rows, text_columns=2)


def agreement() -> str:
    causes = (Cause.TOKENISATION, Cause.FIRST_TOKEN_TRAP)
    rows = []
    for step in (*steps.TASKS, steps.LARGER, steps.TICKETS):
        found = finding(step)
        pair, explained = found.pair("decision", "guidance"), found.explanation("guidance")
        generators = [arm.label for arm in found.verdict.arms if arm.label in GENERATORS]
        among = (found.pair(*two).overall.agreement for two in combinations(generators, 2))
        named = [explained.causes.get(cause, 0) for cause in causes]
        rows.append(
            [
                f"`{step.name}`",
                count(explained.questions),
                _agreement(pair),
                "–" if pair.overall.kappa is None else f"{pair.overall.kappa:.2f}",
                *map(count, [*named, len(explained.disagreements) - sum(named)]),
                percent(min(among, default=None)),
            ]
        )
    headers = ["same answer", "kappa", *causes, "other", "least between two generators"]
    return _table(["task", "questions", *headers], rows)


def accuracy() -> str:
    rows = []
    for step in (*steps.TASKS, steps.LOAD, steps.LARGER, steps.TICKETS):
        found = finding(step)
        ours, theirs = (_gold(found.arm(label)) for label in ("decision", "guidance"))
        gap = found.pair("decision", "guidance").accuracy_difference
        assert gap
        low, high = (f"{100 * end:+z.0f}" for end in gap.interval)
        rows.append(
            [
                f"`{step.name}`",
                count(ours.labelled),
                percent(ours.floor),
                _accuracy(ours),
                _accuracy(theirs),
                f"{100 * gap.difference:+z.0f} ({low} to {high})",
            ]
        )
    return _table(["task", "labelled", "floor", "`decision`", "guidance", "points gained"], rows)


def accuracy_by_question() -> str:
    rows = (
        [
            f"`{found.runs[0].header.task}`",
            f"`{question}`",
            count(gold.labelled),
            percent(gold.floor),
            _accuracy(gold),
        ]
        for found in map(finding, steps.BY_QUESTION)
        for question, gold in found.arm("decision").gold_by_question.items()
    )
    return _table(["task", "question", "labelled", "floor", "`decision`"], rows, text_columns=2)


def letters() -> str:
    rows = (
        [
            GENERATORS[pair.against_label],
            control.outcome,
            count(pair.overall.questions),
            percent(pair.overall.agreement),
            *map(count, (control.questions, control.excused, control.unchecked, control.faults)),
        ]
        for pair in finding(steps.LETTERS).verdict.main_pairs
        if (control := pair.letters_control)
    )
    headers = ["questions", "same answer", "that count", "excused", "unchecked", "faults"]
    return _table(["against", "control", *headers], rows, text_columns=2)


def conditions() -> str:
    everything = [found for step in steps.STEPS for found in findings(step)]
    runs = [run for found in everything for run in found.runs]
    headers = [run.header for run in runs]
    machine = "{cores} cores ({cpu}, {architecture}), {memory_gb} GB, {system}"
    facts: dict[str, Iterable[object]] = {
        "machine": (machine.format(**header.machine) for header in headers),
        "device and threads": (f"{h.engine.device}, {h.engine.threads}" for h in headers),
        "models": (f"{h.model} at {h.engine.revision[:8]}" for h in headers if h.engine.revision),
        "versions": (
            f"{name} {header.versions[name]}"
            for name in _LIBRARIES
            for header in headers
            if name in header.versions
        ),
        "date": (header.time[:10] for header in headers),
        "timed cases": [count(sum(len(run.cases) for run in runs))],
        "failed cases": [sum(arm.failed for found in everything for arm in found.verdict.arms)],
        "unequal in some pair": (
            caveat.partition(":")[0].partition(",")[0].lower()
            for found in everything
            for pair in found.verdict.main_pairs
            for caveat in pair.caveats
        ),
    }
    rows = ([name, "; ".join(map(str, dict.fromkeys(values)))] for name, values in facts.items())
    return _table(["condition", "from the rows"], rows, text_columns=2)


def commands() -> str:
    arm_sets = list(dict.fromkeys(step.arms for step in steps.STEPS))
    rows = (
        [_linked(step), f"`bench {step.command}`", "ABCDEFG"[arm_sets.index(step.arms)]]
        for step in steps.STEPS
    )
    sets = (
        [letter, " ".join(f"`{arm}`" for arm in arms)]
        for letter, arms in zip("ABCDEFG", arm_sets, strict=False)
    )
    by_step = _table(["step", "command", "arms"], rows, text_columns=3)
    return f"{by_step}\n\n{_table(['arms', 'a `--backend` each'], sets, text_columns=2)}"


TABLES: dict[str, Callable[[], str]] = {
    table.__name__: table
    for table in (
        *(headline, speed, work, same_engine, load_and_size, sweeps, constraints),
        *(agreement, accuracy, accuracy_by_question, letters, conditions, commands),
    )
}


def _race(found: Finding) -> list[str]:
    """The readout's wall time a case, then its speed against each generator."""
    ours = found.runs[0]
    ms = 1000 * sum(block_seconds(ours).values()) / len(ours.cases)
    return [number(ms), *(_ratio(found.pair("decision", label)) for label in GENERATORS)]


def _work(arm: ArmFigures) -> list[str]:
    """Tokens computed and forward passes, for a case."""
    totals = (arm.timing.computed_tokens, arm.timing.forward_passes)
    return [number(total and total / arm.cases, 2) for total in totals]


def _ratio(pair: PairFigures) -> str:
    return f"{times(pair.speed.ratio)} ({ratio_range(pair.speed.interval)})"


def _agreement(pair: PairFigures) -> str:
    return f"{percent(pair.overall.agreement)} ({percent_range(pair.overall.agreement_interval)})"


def _accuracy(gold: Accuracy) -> str:
    """Bold where the whole interval is above the floor."""
    mark = "**" * (gold.accuracy_interval[0] > gold.floor)
    return f"{mark}{percent(gold.accuracy)}{mark} ({percent_range(gold.accuracy_interval)})"


def _gold(arm: ArmFigures) -> Accuracy:
    assert arm.gold
    return arm.gold


def _linked(step: Step) -> str:
    file = "plot.png" if step.is_sweep else "report.html"
    return f"[`{step.name}`](../results/study/{step.name}/{file})"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(headers) - text_columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, rule, *rows))

"""`--examples` and `--shots`: choosing the few-shot examples that an arm is shown."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from bench.arms.contract import Arm, Example
from bench.arms.plugin import family
from bench.core.errors import BenchError
from bench.settings.model import TaskSettings
from bench.tasks.catalog import catalog
from bench.tasks.loading import shuffled, whole_task
from bench.tasks.readers.questions_file import QuestionsFile

MAX_EXAMPLES = 256

_LAYOUT_FLAGS = {
    "state_columns",
    "id_column",
    "gold",
    "no_header",
    "encoding",
    "state_path",
    "reply_path",
}


def with_examples(arms: Sequence[Arm], source: TaskSettings, shared: QuestionsFile) -> list[Arm]:
    """Return the arms with their examples. `source` and `shared` describe the run's task."""
    members = [member for arm in arms for member in family(arm)]
    for arm in (arm for arm in members if arm.shots and not arm.examples):
        if "shots" in arm.keys or not any(other.examples for other in members):
            raise BenchError(f"{arm.label}: shots= needs --examples FILE to take them from.")
    names = dict.fromkeys(arm.examples for arm in members if arm.examples and arm.shots != 0)
    pools = {name: _read_examples(name, source, shared) for name in names}

    def show(arm: Arm) -> Arm:
        if arm.examples not in pools:
            return arm
        return replace(arm, shown_examples=_chosen(pools[arm.examples], arm))

    return [arm.map(show) for arm in arms]


def _read_examples(name: str, source: TaskSettings, shared: QuestionsFile) -> list[Example]:
    """Read a file of examples with the task's own layout flags, or failing that with none."""
    task = None
    shared_flags = {"split"} if name in catalog() else _LAYOUT_FLAGS
    if layout := source.model_dump(include=shared_flags, exclude_defaults=True):
        with suppress(BenchError):
            task = whole_task(TaskSettings(task=name, **layout), shared=shared)
    examples = []
    for case in (task or whole_task(TaskSettings(task=name), shared=shared)).cases:
        options = (case.recorded.options if case.recorded else {}) | case.gold_options
        if not shared.questions or options.keys() & shared.questions.keys():
            examples += [Example(case.request.state, options)] if options else []
    if not examples:
        raise BenchError(f"--examples: {name} holds no answer to any of the task's questions.")
    return examples


def _chosen(pool: list[Example], arm: Arm) -> tuple[Example, ...]:
    count = arm.shots or len(pool)
    if count > len(pool):
        raise BenchError(
            f"{arm.label}: shots is {count}, but {arm.examples} has only {len(pool):,} examples."
        )
    if count > MAX_EXAMPLES:
        raise BenchError(
            f"{arm.label}: {count:,} examples are over the limit of {MAX_EXAMPLES}. "
            "Take fewer with --shots, or learn from them all with `bench fit`."
        )
    places = _varied(pool, count) if count < len(pool) else range(count)
    return tuple(pool[index] for index in sorted(places))


def _varied(pool: list[Example], count: int) -> Collection[int]:
    """Pick examples one by one, each with the answers that have been shown least so far."""
    # Shuffled, since a file is often sorted by its label.
    left, taken = shuffled(range(len(pool)), "examples")[: 20 * MAX_EXAMPLES], []
    shown = Counter[tuple[str, str]]()

    def novelty(index: int) -> float:
        return sum(1 / (1 + shown[option]) for option in pool[index].options.items())

    for _ in range(count):
        best = max(left, key=novelty)
        left.remove(best)
        taken.append(best)
        shown.update(pool[best].options.items())
    return taken

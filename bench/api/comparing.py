"""Running a comparison from Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.analysis.figures import PairFigures
from bench.analysis.lineup import line_up
from bench.analysis.verdict import judge
from bench.comparison import compare_arms
from bench.errors import BenchError
from bench.flags import RunFlags
from bench.report.advice import advice
from bench.report.sentences import headline
from bench.results.rows import LatencyRow
from bench.results.store import Results


@dataclass(frozen=True, kw_only=True)
class Pair:
    """One arm against another. Intervals are 95%."""

    label: str
    against_label: str
    speedup: float | None
    """Above 1 when `label` is the faster."""
    speedup_interval: tuple[float, float] | None
    agreement: float
    agreement_interval: tuple[float, float]
    caveats: list[str]
    """How the two differed in more than their method, which qualifies `speedup`."""
    summary: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    group: str
    """Names these runs to `bench compare`, `bench explain` and `bench report`."""
    arms: dict[str, LatencyRow]
    """Each arm's `latency` row, by label."""
    pairs: list[Pair]
    warnings: list[str]

    def __str__(self) -> str:
        lines = [line for pair in self.pairs for line in (pair.summary, *pair.caveats)]
        return "\n".join([*lines, *self.warnings])


def run(
    backends: Sequence[str],
    *,
    task: str | Path = "tickets",
    questions: str | Path | None = None,
    model: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    parallel: int = 1,
    repeat: int = 1,
    results: str | Path = "results/results.jsonl",
    trust_remote_code: bool = False,
) -> Comparison:
    """`bench run` and then `bench compare`. The arguments are named after their flags."""
    specs = [backends] if isinstance(backends, str) else backends
    if not specs:
        raise BenchError("Give at least one backend.")
    for name, count in {"limit": limit, "repeat": repeat}.items():
        if count is not None and count < 1:
            raise BenchError(f"{name} must be 1 or more.")
    flags = RunFlags(
        backend=list(specs),
        task=str(task),
        questions=Path(questions) if questions else None,
        model=str(model) if model else None,
        limit=limit,
        seed=seed,
        parallel=parallel,
        repeat=repeat,
        trust_remote_code=trust_remote_code,
    )
    measured = compare_arms(
        *flags.task_and_arms(),
        Results(results),
        load=flags.load(),
        source=flags.source(),
        flags=flags.for_row(),
    )
    if measured.interrupted:
        raise KeyboardInterrupt
    verdict = judge(line_up([*measured.runs, *measured.stored]))
    return Comparison(
        group=measured.summaries[0].group,
        arms={row.label: row for row in measured.summaries},
        pairs=[_pair(figures) for figures in verdict.pairs],
        warnings=advice(verdict),
    )


def _pair(figures: PairFigures) -> Pair:
    return Pair(
        label=figures.label,
        against_label=figures.against_label,
        speedup=figures.speed.ratio,
        speedup_interval=figures.speed.interval,
        agreement=figures.overall.agreement,
        agreement_interval=figures.overall.agreement_interval,
        caveats=figures.caveats,
        summary=headline(figures),
    )

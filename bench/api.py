"""The functions of the public API. Users import them from `bench` itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from bench.analysis.verdict import PairFigures, judge, line_up
from bench.arms import parse_arms
from bench.asking import SystemOneReply, ask_backend, open_to_answer, text_request
from bench.backend import Arm
from bench.comparison import compare_arms
from bench.errors import BenchError
from bench.questions import Content, Question
from bench.report.sentences import advice, headline
from bench.results.rows import LatencyRow
from bench.results.store import Results
from bench.runner.plan import resumed_settings, task_and_arms
from bench.settings import DEFAULT_RESULTS, ModelSettings, Settings


class Decider:
    """An arm that is ready to answer, from `load`. Threads may share it."""

    def __init__(self, arm: Arm) -> None:
        self._backend, self._model = open_to_answer(arm)

    def ask(
        self, state: Content, questions: Mapping[str, Question | Mapping[str, Any]]
    ) -> SystemOneReply:
        """A question is a `Choice`, `Noul`, `Score` or `Regex`, or the same as a dictionary.

        Raises `BenchError` for a malformed request, `RequestRefusedError` for one that the model
        can't take, and `CaseError` when it gets no valid answer.
        """
        wire = {
            name: question.model_dump() if isinstance(question, BaseModel) else question
            for name, question in questions.items()
        }
        request = text_request({"state": state, "questions": wire}, allow_regex=True)
        return ask_backend(self._backend, request, self._model)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    backend: str = "decision",
    *,
    model: str | None = None,
    parallel: int = 1,
    trust_remote_code: bool = False,
    **settings: Any,
) -> Decider:
    """`backend` is an arm as `--backend` takes it. `parallel` is how many threads will ask."""
    shared = ModelSettings.of(model=model, trust_remote_code=trust_remote_code, **settings)
    (arm,) = parse_arms([backend], parallel=parallel, **shared.model_dump())
    return Decider(arm)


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
    backends: Sequence[str] = (),
    *,
    results: str | Path = DEFAULT_RESULTS,
    resume: str | None = None,
    transcript: str | Path | None = None,
    **settings: Any,
) -> Comparison:
    """`bench run` and then `bench compare`. The arguments are named after their flags."""
    if backends:
        settings["backend"] = [backends] if isinstance(backends, str) else list(backends)
    elif not resume:
        raise BenchError("Give at least one backend.")
    store = Results(results)
    stored = store.group_headers(resume) if resume else []
    given = resumed_settings(stored[0], settings) if stored else Settings.of(**settings)
    measured = compare_arms(
        *task_and_arms(given),
        store,
        given,
        transcript=Path(transcript) if transcript else None,
        resume=stored,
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

"""The functions of the public API. Users import them from `bench` itself."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from bench.analysis.compare.verdict import judge, pair_runs
from bench.analysis.summary import latency_row
from bench.api.results import (
    CheckResult,
    Comparison,
    Fit,
    certified_fit,
    check_result_of,
    comparison_of,
    fit_of,
)
from bench.arms.contract import Arm
from bench.arms.parsing import label_of
from bench.arms.spec import ArmSpec
from bench.core.errors import BenchError
from bench.core.questions import Content, Question
from bench.results.starts import note_start
from bench.results.store import Results
from bench.runner.plan import resumed_settings
from bench.serve.inference import SystemOneReply, ask_backend, open_to_answer, text_request
from bench.settings.budgets import parse_accuracy_drop, parse_budget, parse_percentage
from bench.settings.model import DEFAULT_RESULTS, FIT_SETTINGS, FitSettings, ModelSettings, Settings
from bench.tasks.loading import names_sources
from bench.workflows.check import check_results
from bench.workflows.label_sheet import labels_for_runs
from bench.workflows.preparing import arm_to_answer, task_and_arms
from bench.workflows.queries import read_run_set
from bench.workflows.run import compare_arms


class Decider:
    """An arm that is ready to answer, from `load`. Threads may share it."""

    def __init__(self, arm: Arm, questions: Mapping[str, Question] | None = None) -> None:
        self._backend, self._model = open_to_answer(arm)
        self._questions = questions

    def ask(
        self, state: Content, questions: Mapping[str, Question | Mapping[str, Any]] | None = None
    ) -> SystemOneReply:
        """Answer questions about a state.

        A question is a `Choice`, `Noul`, `Score` or `Regex`, or the same as a dictionary. With no
        `questions`, it asks those that `load` was given, or those of the fitted heads.

        Raises `BenchError` for a malformed request, `RequestRefusedError` for one that the model
        can't take, and `CaseError` when it gets no valid answer.
        """
        asked: dict[str, object] = {"state": state}
        if questions is not None:
            asked["questions"] = {
                name: question.model_dump() if isinstance(question, BaseModel) else question
                for name, question in questions.items()
            }
        request = text_request(asked, allow_regex=True, usual=self._questions)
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
    """Load an arm, named as for `--backend`. `parallel` is how many threads will ask at once."""
    questions = settings.pop("questions", None)
    shared = ModelSettings.of(model=model, trust_remote_code=trust_remote_code, **settings)
    file = questions if isinstance(questions, str | PathLike) else None
    given = Settings.of(backend=[backend], parallel=parallel, questions=file, **shared.model_dump())
    return Decider(*arm_to_answer(given, None if file else questions))


Function = Callable[[dict[str, Any]], object]
"""An arm that takes a System One request and returns answers, as `python,target=` does."""


def run(
    backends: Sequence[str | Function] | Mapping[str, str | Function] = (),
    *,
    results: str | Path = DEFAULT_RESULTS,
    resume: str | None = None,
    transcript: str | Path | None = None,
    **settings: Any,
) -> Comparison:
    """Measure arms and compare them, as `bench run` and `bench compare` do.

    The arguments are named after the flags of those commands.
    """
    in_code = _take_objects(settings)
    if specs := _as_specs(backends):
        settings["backend"] = specs
    elif not resume:
        raise BenchError("Give at least one backend.")
    store = Results(results)
    stored = store.group_headers(resume) if resume else []
    given = resumed_settings(stored[0], settings) if stored else Settings.of(**settings)
    if not stored:
        note_start(store, map(label_of, given.backend))
    task, arms = task_and_arms(given, **in_code)
    measured = compare_arms(
        task,
        arms,
        store,
        given,
        transcript=Path(transcript) if transcript else None,
        resume=stored,
        made_in_code=bool(in_code) or any(callable(spec.keys.get("target")) for spec in specs),
    )
    if measured.interrupted:
        raise KeyboardInterrupt
    run_set = pair_runs([*measured.runs, *measured.stored])
    return comparison_of(run_set, judge(run_set), store, measured.summaries, task)


def fit(
    task: object = "",
    *,
    output: str | Path = "fitted",
    labels: str | Path | Sequence[str | Path] | None = None,
    hold_out: str | float | None = None,
    certify: str | None = None,
    results: str | Path = DEFAULT_RESULTS,
    **settings: Any,
) -> Fit:
    """Fit heads, as `bench fit` does. The arguments are named after its flags."""
    from bench.workflows.fit import fit_heads  # scikit-learn takes a second to import

    if unfit := settings.keys() & Settings.model_fields.keys() - set(FIT_SETTINGS):
        raise BenchError(f"fit takes no {min(unfit)}.")
    settings["task"] = task
    in_code = _take_objects(settings)
    given, share = (
        FitSettings.of(**settings),
        parse_percentage("--hold-out", hold_out or 0, below=1),
    )
    sources = list(map(str, [labels] if isinstance(labels, str | Path) else labels or ()))
    if (budget := parse_budget(certify, "certify")) is not None:
        from bench.workflows.certify import certify_heads

        if in_code:
            raise BenchError("With certify, give the task and the questions as files.")
        return certified_fit(certify_heads(given, Path(output), budget, sources, share))
    found = fit_heads(
        given, Path(output), Results(results), labels=sources, hold_out=share, **in_code
    )
    return fit_of(found, Path(output))


def _take_objects(settings: dict[str, Any]) -> dict[str, object]:
    """Remove and return the cases and questions, if they are given as objects and not files."""
    taken = {
        argument: settings.pop(name)
        for name, argument in (("task", "cases"), ("questions", "questions"))
        if not isinstance(settings.get(name), str | PathLike | None)
        and not (name == "task" and names_sources(settings[name]))
    }
    if "cases" in taken:
        settings["task"] = ""
    return taken


def _as_specs(backends: Any) -> list[ArmSpec]:
    arms = [backends] if isinstance(backends, str) or callable(backends) else backends
    labelled = arms.items() if isinstance(arms, Mapping) else ((None, arm) for arm in arms)
    specs = []
    for label, arm in labelled:
        if isinstance(arm, str):
            spec = ArmSpec.parse(arm)
        else:
            name = getattr(arm, "__name__", type(arm).__name__).strip("<>")
            spec = ArmSpec("python", keys={"target": arm, "label": name})
        specs.append(spec.with_keys({"label": str(label)}) if label else spec)
    return specs


def compare(
    runs: Sequence[str] = (),
    *,
    results: str | Path = DEFAULT_RESULTS,
    baseline: str | None = None,
    max_accuracy_drop: float | None = None,
    disagreement_budget: str | None = None,
    labels: str | Path | None = None,
) -> Comparison:
    """Compare stored runs, as `bench compare` does. `max_accuracy_drop` is in points."""
    drop = parse_accuracy_drop(max_accuracy_drop, baseline)
    budget = parse_budget(disagreement_budget)
    store = Results(results)
    run_set = read_run_set(store, _listed(runs), baseline, evidence=True)
    sheet = labels_for_runs(labels, run_set.runs)
    verdict = judge(run_set, disagreement_budget=budget, max_accuracy_drop=drop, labels=sheet)
    return comparison_of(run_set, verdict, store, list(map(latency_row, run_set.runs)))


def check(
    runs: Sequence[str] = (),
    *,
    results: str | Path = DEFAULT_RESULTS,
    baseline: str | Path | None = None,
    tolerance: str | float | None = None,
    metric: Sequence[str] = (),
    max_latency: Sequence[str] = (),
    max_accuracy_drop: float | None = None,
    max_agreement_drop: float | None = None,
    allow_inconclusive: bool = False,
    accept: bool = False,
    labels: str | Path | None = None,
) -> CheckResult:
    """Check stored runs, as `bench check` does. A regression is returned, and not raised."""
    store = Results(results)
    checks = check_results(
        store,
        _listed(runs),
        baseline=None if baseline is None else str(baseline),
        tolerance=tolerance,
        metrics=_listed(metric),
        max_accuracy_drop=max_accuracy_drop,
        max_agreement_drop=max_agreement_drop,
        max_latency=_listed(max_latency),
        accept=accept,
        labels=labels,
    )
    return check_result_of(checks, store, allow_inconclusive=allow_inconclusive)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)

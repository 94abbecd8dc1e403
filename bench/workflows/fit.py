"""`bench fit` from end to end: labels, the race, the figures and the folder."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from bench.arms.contract import Arm
from bench.core.errors import BenchError
from bench.fitting import folder as store
from bench.fitting import novelty
from bench.fitting.candidate import Candidate
from bench.fitting.features import PROBES, Features, Floats, Ints, Linear
from bench.fitting.finetuning import HELD_FOLD, finetune
from bench.fitting.heads import Dataset, held_out_scores
from bench.fitting.labels import Labels, gather
from bench.fitting.metrics import (
    FitMetrics,
    Lead,
    RaceEntry,
    TimeSplit,
    figures,
    lead,
    question_fit,
    score,
)
from bench.fitting.race import Race
from bench.results.rows import Run
from bench.results.store import Results
from bench.settings.model import FIT_MODEL_SETTINGS, FitSettings, TaskSettings
from bench.tasks import Task
from bench.tasks.loading import shuffled, whole_task
from bench.tasks.readers.questions_file import given_questions
from bench.workflows.label_sheet import labels_for_task

log = logging.getLogger(__name__)

CASES_TO_RACE_ON = 2_000
"""More would change the choices little, and every candidate's features stay in memory."""
_LEAST_TO_FINETUNE = 50


def fit_heads(
    settings: FitSettings,
    output: Path,
    results: Results,
    *,
    labels: Sequence[str] = (),
    hold_out: float = 0,
    cases: object = None,
    questions: object = None,
) -> FitMetrics:
    """`labels` may name a stored run to learn from, and sheets of corrections.

    With a run and no task, the task is that run's own. `cases` may be a `Task` that has been read.
    """
    store.check_writable(output)
    taught = _labels(settings, results, labels, hold_out, cases, questions)
    store.check_writable(output, taught.questions)
    if settings.finetune and len(np.unique(taught.groups)) < _LEAST_TO_FINETUNE:
        raise BenchError(f"--finetune needs at least {_LEAST_TO_FINETUNE} different cases.")

    given = settings.model_dump(include=set(FIT_MODEL_SETTINGS), exclude_none=True)
    arm = Arm(backend="", method="", label="fit", **given)
    sample = np.sort(shuffled(range(len(taught.cases)), settings.seed)[:CASES_TO_RACE_ON])
    race = Race(settings, arm, taught, sample)
    winner = race.run()
    entries = [_entry(candidate, kept=candidate is winner) for candidate in race.candidates]
    log.info("Fitting on all %s cases", f"{len(taught.cases):,}")
    tested = frozen = winner.on_all(taught, sample)
    features, data, raced_cases = frozen.features, frozen.data, len(sample)
    distances = _distances(features, data, np.unique(data.folds))

    if settings.finetune:
        tuning = finetune(frozen)
        if tuning.tuned:
            tested, (features, data) = tuning.twin, tuning.tuned
            distances = _distances(features, tuning.twin_data, np.array([HELD_FOLD]))
            # The twin is another network, whose distances have another scale.
            twin_trained = tuning.twin_data.at(np.flatnonzero(data.folds != HELD_FOLD))
            distances = distances * _spread(features, data) / _spread(features, twin_trained)
            raced_cases = len(tested.labels.cases)
            entries = [_entry(tuning.frozen, kept=False)] + [
                replace(_entry(twin, kept=twin is tested), finetuned=True) for twin in tuning.twins
            ]
        else:
            race.notes.append("Fine-tuning did harm on held-out cases, so it was not kept.")

    heads = tested.heads(data)
    joined = Linear(
        np.hstack([head.weight for head in heads], dtype=np.float32),
        np.concatenate([head.bias for head in heads], dtype=np.float32),
    )
    stored = features.stored(joined)
    judged = {name: part for name, part in tested.held_out.items() if len(part.labels)}
    found = FitMetrics(
        cases=len(taught.cases),
        tested_cases=len(tested.labels.cases),
        held_out=taught.held_out,
        near_copies=taught.near_copies,
        depth=stored.depth,
        layers=stored.layers,
        teacher=taught.teacher,
        raced_cases=raced_cases,
        race=entries,
        notes=race.notes,
        score=tested.score,
        overall=figures(judged.values()),
        questions={
            name: question_fit(judged[name], recipe, taught.targets[name].counts)
            for name, recipe in tested.scores
            if name in judged
        },
        with_half=_with_half(frozen) if tested is frozen else None,
        newest=_newest(frozen),
    )
    centres = novelty.Centres.of(data.features[:, features.topic], _centre_labels(data))
    probe = features.encode(PROBES) if isinstance(data.features, np.ndarray) else np.zeros(0)
    weights = store.Heads(joined, probe, centres, novelty.threshold(distances))
    engine = features.describe()
    is_local = engine.model and Path(engine.model).expanduser().is_dir()
    store.write(
        output,
        {store.WEIGHTS: weights.to_bytes(), **stored.files},
        features=frozen.kind,
        model=str(Path(str(engine.model)).expanduser().absolute()) if is_local else engine.model,
        revision=engine.revision,
        dtype=engine.dtype,
        layers=stored.layers,
        depth=stored.depth,
        questions=taught.questions,
        labels=sum(len(target.rows) for target in taught.targets.values()),
        teacher=taught.teacher,
        figures=asdict(found),
        boilerplate=taught.boilerplate,
        states=taught.seen_states,
    )
    return found


def _labels(
    settings: FitSettings,
    results: Results,
    sources: Sequence[str],
    hold_out: float,
    cases: object,
    questions: object,
) -> Labels:
    sheets = [name for name in sources if os.path.isfile(name)]  # noqa: PTH113 (never raises)
    teacher = _teacher(results, [name for name in sources if name not in sheets])
    source: TaskSettings = settings
    if not settings.task and cases is None:
        if not (teacher and (stored := teacher.header.task_source)):
            raise BenchError("Give --task: labelled cases, or a log of calls, to learn from.")
        source = TaskSettings.from_task_source(
            stored | {"limit": settings.limit, "seed": settings.seed}
        )
        questions = stored.get("schema")
    shared = None if questions is None else given_questions(questions)
    task = cases if isinstance(cases, Task) else whole_task(source, cases, shared)
    for note in task.notes:
        log.info("%s", note)
    corrections = {
        key: value for sheet in sheets for key, value in labels_for_task(sheet, task).items()
    }
    return gather(task, source, teacher, hold_out, corrections)


def _teacher(results: Results, names: Sequence[str]) -> Run | None:
    if not names:
        return None
    run, *others = results.select(names)
    if others:
        arms = ", ".join(f"{other.header.run} ({other.header.label})" for other in (run, *others))
        raise BenchError(
            f"--labels takes one arm's run, and {' '.join(names)} has several: {arms}."
        )
    return run


def _entry(candidate: Candidate, *, kept: bool) -> RaceEntry:
    engine = candidate.features.describe()
    return RaceEntry(
        features=candidate.kind,
        model=engine.model,
        dtype=engine.dtype,
        depth=candidate.features.variants[0].depth,
        finetuned=False,
        score=candidate.score,
        latency_ms=candidate.latency_ms,
        kept=kept,
    )


def _centre_labels(data: Dataset) -> Ints:
    """Those of the question that tells the most kinds of state apart."""
    return max(data.targets.values(), key=lambda target: np.count_nonzero(target.counts)).labels


def _distances(features: Features, data: Dataset, held: Ints) -> Floats:
    topics = data.features[:, features.topic]
    return novelty.held_out_distances(topics, _centre_labels(data), data.folds, held)


def _spread(features: Features, data: Dataset) -> float:
    topics = data.features[:, features.topic]
    centres = novelty.Centres.of(topics, _centre_labels(data))
    return float(np.quantile(centres.distances(topics), 0.9)) or 1


def _with_half(candidate: Candidate) -> Lead:
    groups = candidate.labels.groups
    half = (np.random.default_rng(0).permutation(groups.max() + 1) % 2 == 0)[groups]
    scores = held_out_scores(candidate.data, list(candidate.scores), half)
    halved = candidate.labels.held_out_answers(candidate.picks_from(scores))
    return lead(candidate.held_out.values(), halved.values())


def _newest(candidate: Candidate) -> TimeSplit | None:
    """Cross-validation mixes the times, and so hides that traffic changes."""
    labels, is_new = candidate.labels, candidate.labels.newest_fifth()
    if is_new is None:
        return None
    heads = dict(zip(labels.targets, candidate.heads(candidate.data, ~is_new), strict=True))
    rows = np.flatnonzero(is_new)
    features, newest = candidate.data.features[rows], labels.at(rows)
    later = newest.held_out_answers(
        {name: head(features).argmax(1) for name, head in heads.items()}
    )
    mixed = newest.held_out_answers({name: picks[rows] for name, picks in candidate.picks.items()})
    found = score(later.values())
    error = math.sqrt(candidate.score * (1 - candidate.score) / len(np.unique(newest.groups)))
    is_worse = lead(mixed.values(), later.values()).is_clear or candidate.score - found > 2 * error
    return TimeSplit(len(rows), found, is_worse)

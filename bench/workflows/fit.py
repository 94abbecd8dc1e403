"""`bench fit` from end to end: labels, the race, the figures and the folder."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from bench.arms.contract import Arm
from bench.arms.plugin import find_plugin
from bench.core.errors import BenchError
from bench.core.questions import Choice, Closed, as_text
from bench.core.validation import listed
from bench.fitting import folder as store
from bench.fitting import novelty
from bench.fitting.boilerplate import find_boilerplate, without_boilerplate
from bench.fitting.candidate import Candidate
from bench.fitting.features import (
    LONG_CHARS,
    PROBES,
    UNLABELLED,
    Features,
    Floats,
    Ints,
    Linear,
    SentenceEncoder,
    option_features,
)
from bench.fitting.finetuning import HELD_FOLD, finetune
from bench.fitting.heads import FOLDS, Dataset, held_out_scores
from bench.fitting.labels import MIN_POOL_STATES, TrainingSet, Unlabelled, gather
from bench.fitting.metrics import (
    Advantage,
    FitMetrics,
    RaceEntry,
    TimeSplit,
    advantage,
    figures,
    question_fit,
    score,
)
from bench.fitting.race import Race, read_pool, unchecked_encoder, unread_share
from bench.results.rows import Run
from bench.results.store import Results
from bench.settings.model import FIT_MODEL_SETTINGS, FitSettings, TaskSettings
from bench.tasks import Task
from bench.tasks.loading import shuffled, whole_task
from bench.tasks.readers.questions_file import given_questions
from bench.workflows.label_sheet import labels_for_task

log = logging.getLogger(__name__)

_LONG_CASES = 5

MAX_RACED_CASES = 2_000
"""More cases would change the choices little, and every candidate's features stay in memory."""
_MIN_TO_FINETUNE = 50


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
    """Race the kinds of features, fit the winner on all cases, and write its folder.

    `labels` may name a stored run to learn from, and label sheets. With a run and no task, the task
    is that run's own. `cases` may be a `Task` that has been read.
    """
    store.check_writable(output)
    taught = _labels(settings, results, labels, hold_out, cases, questions)
    given = settings.model_dump(include=set(FIT_MODEL_SETTINGS), exclude_none=True)
    arm = Arm(backend="", method="", label="fit", **given)
    if arm.device not in (None, "cpu") and not (settings.finetune or settings.kind == "layers"):
        log.warning("Encoders and TF-IDF run only on the CPU, so they do not use %s.", arm.device)
    if isinstance(taught, Unlabelled):
        return _fit_without_labels(settings, arm, taught, output)
    store.check_writable(output, taught.questions)
    if settings.finetune and len(np.unique(taught.groups)) < _MIN_TO_FINETUNE:
        raise BenchError(f"--finetune needs at least {_MIN_TO_FINETUNE} different cases.")

    sample = np.sort(shuffled(range(len(taught.cases)), settings.seed)[:MAX_RACED_CASES])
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

    judged = tested.tested
    fair = np.any([target.fair.labels != UNLABELLED for target in taught.targets.values()], axis=0)
    is_tested = fair if tested is frozen else fair & (data.folds == HELD_FOLD)
    found = FitMetrics(
        heads=list(taught.questions),
        cases=len(taught.cases),
        unlabelled_cases=len(taught.pool) if tested.pooled else 0,
        tested_cases=int(is_tested.sum()),
        chosen_cases=int((~fair).sum()),
        held_out=taught.held_out,
        near_copies=taught.near_copies,
        teacher=taught.teacher,
        raced_cases=raced_cases,
        race=entries,
        notes=race.notes,
        unread_share=unread_share(features, winner.labels.states),
        symbols_matter=race.symbols_matter(winner),
        score=score(judged.values()) if judged else None,
        overall=figures(judged.values()) if judged else None,
        questions={
            name: question_fit(judged[name], recipe, taught.targets[name].counts)
            for name, recipe in tested.scores
            if name in judged
        },
        with_half=_with_half(frozen) if judged and tested is frozen else None,
        newest=_newest(frozen) if fair.all() else None,
    )
    shifts = {name: decision.shift for name, decision in tested.decisions.items()}
    return _save(
        output,
        features,
        tested.heads(data),
        novelty.Centres.of(data.features[:, features.topic], _centre_labels(data)),
        distances,
        found,
        questions=taught.questions,
        labels=sum(len(target.rows) for target in taught.targets.values()),
        shifts={name: shift.tolist() for name, shift in shifts.items() if shift.any()},
        boilerplate=taught.boilerplate,
        states=taught.seen_states,
        tested_chars=_tested_chars(taught) if frozen.kind == "embed" else None,
    )


def _fit_without_labels(
    settings: FitSettings, arm: Arm, given: Unlabelled, output: Path
) -> FitMetrics:
    """Fit the choices that `embed` can answer, from their options' text and the pool."""
    asked = {name: one for name, one in given.task.questions.items() if isinstance(one, Closed)}
    declined = find_plugin("embed").profile(arm).declines(asked)
    choices = {
        name: one for name, one in asked.items() if isinstance(one, Choice) and name not in declined
    }
    needs = {
        f"{listed(asked)} can't be answered without them": not choices,
        f"it has under {MIN_POOL_STATES} different states": len(given.pool) < MIN_POOL_STATES,
        f"--features {settings.features} needs them": settings.features in ("tfidf", "layers"),
        "--finetune needs them": settings.finetune,
    }
    if problem := next(filter(needs.get, needs), None):
        raise BenchError(
            f"{given.task.name} has no labels, and {problem}. Label some cases with `bench label`, "
            "name its gold with --gold, or learn from a stored run's answers with --labels RUN."
        )
    store.check_writable(output, choices)
    features = unchecked_encoder(settings, arm, given.pool).focused(choices)
    boilerplate = find_boilerplate(given.pool)
    pool = read_pool(features, given.pool, boilerplate)
    options = {name: option_features(features.encode, choice) for name, choice in choices.items()}
    heads = list(map(pool.head, options.values()))
    widest = max(heads, key=lambda head: len(head.bias))
    guesses = (pool.embeddings @ widest.weight[features.topic] + widest.bias).argmax(1)
    folds = np.arange(len(guesses)) % FOLDS
    found = FitMetrics(
        heads=list(choices),
        unlabelled_cases=len(given.pool),
        race=[replace(_bare_entry("embed", features), pooled=list(choices))],
        needs_labels=list(declined),
        notes=[
            f"Most cases seem to have one answer to {name!r}, so its head is from the options' "
            "text alone. Label some cases to improve on that."
            for name in choices
            if pool.is_lopsided(options[name])
        ],
        unread_share=unread_share(features, given.pool),
    )
    return _save(
        output,
        features,
        heads,
        novelty.Centres.of(pool.embeddings, guesses),
        novelty.held_out_distances(pool.embeddings, guesses, folds, np.unique(folds)),
        found,
        questions=choices,
        labels=0,
        boilerplate=boilerplate,
        states=[],
    )


def _tested_chars(taught: TrainingSet) -> int:
    """Return the greatest length of a state for which there are enough labels.

    In a longer text the deciding sentence is diluted, and a head would be sure of the common
    answer.
    """
    texts = (as_text(without_boilerplate(state, taught.boilerplate)) for state in taught.states)
    long = sorted(len(text) for text in texts if len(text) > LONG_CHARS)
    return 2 * long[-_LONG_CASES] if len(long) >= _LONG_CASES else LONG_CHARS


def _save(
    output: Path,
    features: Features,
    heads: Sequence[Linear],
    centres: novelty.Centres,
    distances: Floats,
    found: FitMetrics,
    **facts: object,
) -> FitMetrics:
    """Write the folder. `distances` are of held-out states, and `facts` go in the manifest."""
    joined = Linear(
        np.hstack([head.weight for head in heads], dtype=np.float32),
        np.concatenate([head.bias for head in heads], dtype=np.float32),
    )
    stored, kept = features.stored(joined), next(entry for entry in found.race if entry.kept)
    found = replace(found, depth=stored.depth, layers=stored.layers)
    probe = np.zeros(0) if kept.features == "tfidf" else features.encode(PROBES)
    weights = store.Heads(joined, probe, centres, novelty.threshold(distances))
    engine = features.describe()
    is_local = engine.model and Path(engine.model).expanduser().is_dir()
    store.write(
        output,
        {store.WEIGHTS: weights.to_bytes(), **stored.files},
        features=kept.features,
        model=str(Path(str(engine.model)).expanduser().absolute()) if is_local else engine.model,
        revision=engine.revision,
        dtype=engine.dtype,
        layers=stored.layers,
        depth=stored.depth,
        teacher=found.teacher,
        figures=asdict(found),
        by_sentence=kept.by_sentence,
        symbols_matter=found.symbols_matter,
        **facts,
    )
    return found


def _labels(
    settings: FitSettings,
    results: Results,
    sources: Sequence[str],
    hold_out: float,
    cases: object,
    questions: object,
) -> TrainingSet | Unlabelled:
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
    if task.is_label_sheet and cases is None:  # a sheet that is the task also says how it was drawn
        alone = (source.model_copy(update={"task": name}) for name in source.tasks)
        sheets = [str(one.task) for one in alone if whole_task(one).is_label_sheet] + sheets
    return gather(task, source, teacher, hold_out, labels_for_task(sheets, task))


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
    return replace(
        _bare_entry(candidate.kind, candidate.features),
        score=score(candidate.tested.values()) if candidate.tested else None,
        latency_ms=candidate.latency_ms,
        kept=kept,
        pooled=candidate.pooled,
    )


def _bare_entry(kind: str, features: Features) -> RaceEntry:
    engine = features.describe()
    return RaceEntry(
        features=kind,
        model=engine.model,
        dtype=engine.dtype,
        depth=features.variants[0].depth,
        finetuned=False,
        score=None,
        latency_ms=None,
        kept=True,
        by_sentence=isinstance(features, SentenceEncoder) and features.by_sentence,
    )


def _centre_labels(data: Dataset) -> Ints:
    """Return the labels of the question that has the most options in use."""
    return max(data.targets.values(), key=lambda target: np.count_nonzero(target.counts)).labels


def _distances(features: Features, data: Dataset, held: Ints) -> Floats:
    topics = data.features[:, features.topic]
    return novelty.held_out_distances(topics, _centre_labels(data), data.folds, held)


def _spread(features: Features, data: Dataset) -> float:
    topics = data.features[:, features.topic]
    centres = novelty.Centres.of(topics, _centre_labels(data))
    return float(np.quantile(centres.distances(topics), 0.9)) or 1


def _with_half(candidate: Candidate) -> Advantage:
    """Compare the heads with ones that are fitted on half of the labels."""
    groups = candidate.labels.groups
    half = (np.random.default_rng(0).permutation(groups.max() + 1) % 2 == 0)[groups]
    scores = held_out_scores(candidate.data, list(candidate.scores), half)
    halved = candidate.labels.fair.held_out_answers(candidate.picks_from(scores))
    return advantage(candidate.tested.values(), [halved[name] for name in candidate.tested])


def _newest(candidate: Candidate) -> TimeSplit | None:
    """Fit on the older cases and test on the newest, since cross-validation hides drift."""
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
    is_worse = (
        advantage(mixed.values(), later.values()).is_clear or candidate.score - found > 2 * error
    )
    return TimeSplit(len(rows), found, is_worse)

"""From settings to arms that are ready to open, and to the cases that they can fairly be asked."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from bench.arms.checkouts import placed
from bench.arms.contract import RECORD_METHODS, SCHEMA_METHOD, Arm
from bench.arms.plugin import Profile, family, plugin_of, profile_of, replays
from bench.core.copies import is_near_copy, near_copy_keys
from bench.core.errors import BenchError
from bench.core.questions import Case, Question
from bench.core.validation import listed
from bench.prompt.wording import read_system_prompt
from bench.settings.model import Settings
from bench.tasks import Task, without_regex
from bench.tasks.examples import with_examples
from bench.tasks.loading import chosen, whole_task
from bench.tasks.readers.questions_file import QuestionsFile, given_questions, read_questions
from bench.tasks.task import without_questions

log = logging.getLogger(__name__)


def task_and_arms(
    settings: Settings, *, cases: object = None, questions: object = None
) -> tuple[Task, list[Arm]]:
    """Load the task and prepare the arms. Cases that an arm has learned are left out.

    A program may give the `cases` and the `questions` themselves, in place of their files.
    """
    settings.arms()  # a misspelt arm should not wait for a download
    task = whole_task(settings, cases, None if questions is None else given_questions(questions))
    asked = QuestionsFile({name: question for name, question in task.questions.items() if question})
    arms = [_prepared(arm, settings, task.shared) for arm in settings.arms(task.order)]
    arms = placed(arms)
    arms = with_examples(arms, settings, task.shared if task.shared.questions else asked)
    examples = [shown for arm in arms for member in family(arm) for shown in member.shown_examples]
    labels = [frozenset(example.options.items()) for example in examples]
    shown = set().union(*near_copy_keys([example.state for example in examples], labels))
    fix = "Give --examples a file of other cases, or take only some of them with --shots."
    task = _without_states(task, shown, "are also examples", fix)
    for arm in arms:
        profile = profile_of(arm)
        task = _without_refused(task, arm, profile)
        fix = "Run it on other cases, or keep some back with `bench fit --hold-out 20%`."
        task = _without_states(task, profile.learned, f"were learned by the arm {arm.label!r}", fix)
    if any(map(replays, arms)):
        task = _fair_sample(task)
    return chosen(task, settings), arms


def _fair_sample(task: Task) -> Task:
    """Keep only a served log's random sample. Its other replies are to the hard calls."""
    kept = [case for case in task.cases if case.is_sampled]
    if len(kept) == len(task.cases):
        return task
    if not kept:
        raise BenchError(f"The server has not yet sampled any call of {task.name}. Log more calls.")
    note = (
        f"Only the server's random sample is compared: {len(kept):,} of {len(task.cases):,} calls."
    )
    return replace(task, cases=kept, notes=(*task.notes, note))


def arm_to_answer(settings: Settings, questions: object = None) -> tuple[Arm, dict[str, Question]]:
    """Prepare the arm of `serve`, `ask` or `load`, with the questions that it asks by default."""
    (arm,) = settings.arms()
    for member in family(arm):
        if plugin_of(member).replays:
            raise BenchError(f"{member.backend} answers only the cases of a log, in `bench run`.")
    shared = read_questions(settings.questions) if questions is None else given_questions(questions)
    shared.require_questions(str(settings.questions or "questions"))
    (arm,) = with_examples([_prepared(arm, settings, shared)], settings, shared)
    return arm, dict(shared.questions or profile_of(arm).questions)


def task_to_answer(settings: Settings) -> tuple[Task, Arm]:
    """Load every case for `ask --task`, with the questions that the arm can answer."""
    arm, usual = arm_to_answer(settings)
    shared = QuestionsFile(usual) if usual and not settings.questions else None
    task = _without_refused(whole_task(settings, shared=shared), arm, profile_of(arm))
    task = answerable(task, [arm])
    return task, with_declined(task, arm)


def _prepared(arm: Arm, settings: Settings, shared: QuestionsFile) -> Arm:
    """Give an arm and its children the schema, and their own models unless one is named."""

    def prepare(member: Arm) -> Arm:
        profile = plugin_of(member).profile(member)
        named = member.common.model or (settings.model if plugin_of(member).shared_model else None)
        if profile.model and named in (None, profile.model):
            member = replace(
                member, model=profile.model, revision=member.revision or profile.revision
            )
        if shared.schema:
            member = replace(
                member,
                schema=shared.schema.source,
                response_model=shared.schema.model,
                tool=shared.schema.tool,
            )
        return member

    return arm.map(prepare)


def _without_refused(task: Task, arm: Arm, profile: Profile) -> Task:
    """Skip the questions that the arm can't answer. Refuse one that changed since its fit."""
    asked = {
        (name, id(question)): question
        for case in task.cases
        for name, question in case.request.questions.items()
    }
    found = ((name, profile.refusal(name, question)) for (name, _), question in asked.items())
    refusals = {name: refusal for name, refusal in found if refusal}
    changed = [refusal for name, refusal in refusals.items() if name in profile.questions]
    if changed or (refusals and refusals.keys() == task.questions.keys()):
        raise BenchError(f"{arm.label}: {(changed or list(refusals.values()))[0]}.")
    return without_questions(
        task, lambda name, _: name in refusals, f"The arm {arm.label!r} can't answer every question"
    )


def _without_states(task: Task, hashes: Collection[str], reason: str, fix: str) -> Task:
    """Leave out the cases, and near-copies of them, whose answers an arm was given."""
    if not hashes:
        return task
    kept = [case for case in task.cases if not is_near_copy(case.request.state, hashes)]
    if not kept:
        raise BenchError(f"All the cases of {task.name} {reason}, so none is left to score. {fix}")
    if len(kept) == len(task.cases):
        return task
    count = f"{len(task.cases) - len(kept):,} of {len(task.cases):,}"
    note = f"Every arm skips {count} cases, because they or near-copies of them {reason}."
    return replace(task, cases=kept, notes=(*task.notes, note))


def answerable(task: Task, arms: Sequence[Arm]) -> Task:
    """Reduce the task to what all of the arms can answer, with a note on each reduction."""
    for arm in arms:
        _check_asked(task, arm)
    writes_schema = any(arm.method == SCHEMA_METHOD for arm in arms)
    if writes_schema:  # so no field is left out
        left_out = task.shared.notes
        task = replace(task, notes=tuple(note for note in task.notes if note not in left_out))
    arms = [member for arm in arms for member in family(arm)]
    plugins = list(map(plugin_of, arms))
    if any(
        plugin.methods[arm.method] == "readout" for plugin, arm in zip(plugins, arms, strict=True)
    ):
        task, asked = without_regex(task), task
        if writes_schema and task is not asked and any(map(_has_schema, task.cases)):
            note = "The method 'schema' still writes such fields, if they are part of a schema."
            task = replace(task, notes=(*task.notes, note))
    if any(plugin.replays for plugin in plugins):
        task = _replayable(task)
    prompted = [arm for plugin, arm in zip(plugins, arms, strict=True) if plugin.builds_prompt]
    return replace(task, notes=(*task.notes, *_prompt_notes(task, prompted)))


def _has_schema(case: Case) -> bool:
    return case.asks_shared_schema or case.request.json_schema is not None


def _check_asked(task: Task, arm: Arm) -> None:
    if arm.method == SCHEMA_METHOD:
        if arm.shown_examples and task.free_fields:
            raise BenchError(
                f"{arm.label}: examples lack the free fields, and so would break the schema. "
                "Give this arm shots=0."
            )
    elif not task.questions:
        task.shared.require_questions(arm.label)
        raise BenchError(
            f"{arm.label}: no case's schema has a field that can be a question. "
            "Use the method 'schema', as in guidance:schema."
        )


def with_declined(task: Task, arm: Arm) -> Arm:
    """Note the questions that the arm leaves to the others. A wrapped arm must answer them all."""
    by_objects = {
        tuple(map(id, case.request.questions.values())): case.request.questions
        for case in task.cases
    }
    declined: dict[str, str] = {}
    for member in family(arm):
        declines = plugin_of(member).profile(member).declines
        for questions in by_objects.values():
            declined |= declines(questions)
        if declined and (member is not arm or declined.keys() == task.questions.keys()):
            raise BenchError(f"{member.label} can't answer {_with_reasons(declined)}.")
    if unasked := sum(not arm.part_of(case) for case in task.cases):
        count = f"{unasked:,} of {len(task.cases):,}"
        log.info("%s skips the %s cases that have only free fields.", arm.label, count)
    if declined:
        log.info("%s is not asked %s.", arm.label, _with_reasons(declined))
    return replace(arm, declined=declined)


def _with_reasons(declined: Mapping[str, str]) -> str:
    by_reason = defaultdict(list)
    for name, reason in declined.items():
        by_reason[reason].append(name)
    return ", or ".join(f"{listed(names)} ({reason})" for reason, names in by_reason.items())


def _replayable(task: Task) -> Task:
    """Check that the task is a log. Drop its latencies if only some answered calls have one."""
    recorded = [case.recorded for case in task.cases if case.recorded]
    if not recorded:
        raise BenchError(
            f"The arm 'recorded' needs a log of chat calls, and {task.name} holds no replies. "
            "If it is the input of a batch, give the output as --replies."
        )
    timed = {call.latency_ms is not None for call in recorded if not (call.error or call.cache_hit)}
    if timed != {True, False}:
        return task
    cases = [
        case.model_copy(update={"recorded": logged.model_copy(update={"latency_ms": None})})
        if (logged := case.recorded)
        else case
        for case in task.cases
    ]
    note = "Only some calls of the log have a latency, so none is used."
    return replace(task, cases=cases, notes=(*task.notes, note))


def _prompt_notes(task: Task, arms: Sequence[Arm]) -> list[str]:
    systems = {
        arm.label: read_system_prompt(arm.system).strip() if arm.system else None for arm in arms
    }
    notes = []
    others = [label for label, text in systems.items() if text not in task.system_prompts]
    if task.system_prompts and others:
        notes.append(
            f"The system prompt of {', '.join(others)} is not the one in the log. "
            "To use the log's, save it in a file and give that as --system."
        )
    records = (arm for arm in arms if arm.method in RECORD_METHODS and arm.system)
    for arm in (arm for arm in records if plugin_of(arm).shared_prompt):
        text = (systems[arm.label] or "").casefold()
        if unnamed := [
            question
            for question in task.questions
            if question.rpartition(".")[2].casefold() not in text
        ]:
            notes.append(
                f"With a system prompt, {arm.label} adds no question of its own, and yours does "
                f"not name {listed(unnamed)}."
            )
    return notes

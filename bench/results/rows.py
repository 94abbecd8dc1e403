"""The rows of results files. Keys may be added, with a default; none may change or go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

from bench.arms.contract import Description, MethodKind, Validity
from bench.core.answers import Answer
from bench.core.json_fields import dig
from bench.core.questions import FieldType, Gold

FORMAT = 1

Askings = Literal["first", "all"]
"""Which calls are timed: the first for each message, or every one."""


class Row(BaseModel):
    """One line of a results file. Unknown is None, never 0. It holds no state's text or key."""

    model_config = ConfigDict(extra="allow", frozen=True)

    format: int = FORMAT


class ArmSettings(BaseModel):
    """What the user asked for."""

    model_config = ConfigDict(extra="allow", frozen=True)

    answers: str = "names"
    order: str = "state-first"
    template_hash: str | None = None
    cache: str = "shared"
    limit: int | None = None
    seed: int = 0
    repeat: int = 1
    shuffle_options: int | None = None
    rate: float | None = None
    deadline_s: float | None = None
    keys: dict[str, str] = {}
    """The arm's own keys, with secrets hidden."""
    examples: int = 0
    """How many the arm is shown."""
    files: dict[str, str] = {}
    """A hash of what each file that the arm reads holds, by the setting that names it."""


class Identity(Row):
    """What was measured, how and where. It opens a run's file and stands in its summary."""

    run: str
    group: str
    time: str
    """When the group started, in ISO 8601, UTC."""
    task: str
    task_hash: str
    """Of the cases that were chosen, after `--limit`."""
    backend: str
    method: str
    method_kind: MethodKind = "unknown"
    label: str
    model: str | None = None
    parallel: int = 1
    settings: ArmSettings = ArmSettings()
    settings_hash: str | None = None
    engine: Description = Description()
    machine: dict[str, Any] = {}
    machine_hash: str | None = None
    versions: dict[str, str] = {}
    versions_hash: str | None = None
    code: dict[str, str | None] = {}
    """The `path`, `hash` and `commit` of the code that the arm really loaded."""
    sweep: dict[str, Any] | None = None
    """The `id`, `axis` and `value` of the sweep that this run is a point of."""
    load_s: float | None = None
    first_call_ms: float | None = None
    replayed: bool = False
    """Whether the answers, and any latencies, come from a log."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        """Upgrade rows of 0.2.0 and before, which had no method `fitted` and no `temperature`."""
        if dig(fields, "backend") != "decision" or not isinstance(dig(fields, "engine"), dict):
            return fields
        keys = dig(fields, "settings", "keys")
        engine = {"temperature": dig(keys, "temperature") or 1, **fields["engine"]}
        return fields | {"engine": engine} | ({"method": "fitted"} if dig(keys, "fitted") else {})


class RunRow(Identity):
    """The header of a run's file."""

    kind: Literal["run"] = "run"
    planned_cases: int
    """Repeats included."""
    task_source: dict[str, Any] = {}
    """How to load the task again, for `--resume` and `explain`."""
    flags: dict[str, Any] = {}
    """The flags of `bench run`, with secrets hidden, for `--resume`."""
    results_file: str | None = None
    """The name of the file that gets this run's summary."""
    skipped_questions: list[str] = []
    """The task's questions that no arm was asked, since one arm could not answer them."""
    declined_questions: list[str] = []
    """The questions that this arm was not asked, though the others were."""
    left_out_fields: list[str] = []
    """The fields of the user's schemas that the arm does not write, such as free text."""
    grammars: dict[str, float] = {}
    """The milliseconds that each grammar of the warm-up took to compile, by hash."""
    families: int | None = None
    """How many different messages the cases are, numbers and addresses apart."""
    disputes_only: bool = False
    """Whether the task is a sheet of disputed cases, which are no sample of any traffic."""
    options: dict[str, list[str]] = {}
    """The options of each question that is the same in every case."""
    preamble: str | None = None
    """A hash of the system prompt and examples that open the calls of the task, if it is a log."""
    levels: dict[str, list[str]] = {}
    """The names of each score's levels, where they are short and the same in every case."""
    max_retries: int = 0
    """How many of its failed cases may be asked again after the timing."""

    def option_name(self, question: str, option: str) -> str:
        return option_name(self.levels, question, option)


def option_name(levels: Mapping[str, Sequence[str]], question: str, option: str) -> str:
    """Return an option's name for a reader. Rows hold a score's level as its index."""
    names = dict(enumerate(levels.get(question, ())))
    return names.get(int(option), option) if names and option.isdecimal() else option


class SentRow(Row):
    """A case has been handed to the backend. With no `case` row after it, it was in flight."""

    kind: Literal["sent"] = "sent"
    id: str
    repeat: int = 0


class CaseRow(Row):
    """One case's answers, latency and costs."""

    kind: Literal["case"] = "case"
    id: str
    case_hash: str
    """A hash of the state and questions, whatever the order of a choice's options."""
    copy_hash: str | None = None
    """The same, but alike for the copies of a state."""
    unit: str | None = None
    """Its unit of evidence, which it shares with its copies and its group."""
    arrived: float | None = None
    """The case's own time, in seconds since 1970, if its task gives one."""
    block: int
    """Blocks with one number hold the same cases in every arm of a group."""
    repeat: int = 0
    started_s: float
    """Seconds since the group started. With `--rate`, it is the scheduled time."""
    latency_ms: float | None
    """None only in a replayed run."""
    wait_ms: float | None = None
    lag_ms: float | None = None
    """With `--rate`: the part of `wait_ms` by which bench sent it late."""
    client_cpu_ms: float | None = None
    first_token_ms: float | None = None
    prompt_hash: str | None = None
    types: dict[str, FieldType]
    """Every question and free field that was asked, answered or not."""
    answers: dict[str, Answer] = {}
    error: str | None = None
    crashed: bool | None = None
    """Whether the error is that the arm's process died."""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    computed_tokens: int | None = None
    generated_tokens: int | None = None
    generated_ids: dict[str, list[int]] | None = None
    forward_passes: int | None = None
    requests: int | None = None
    cold: bool | None = None
    """Under `--cache cold`: whether a server's counts show that no other case's work was reused."""
    cache_hit: bool | None = None
    """Whether a log says that the whole reply came from a cache."""
    answered_by: str | None = None
    """In a cascade: `first` or `fallback`."""
    first_answers: dict[str, Answer] | None = None
    """In a cascade with `shadow=true`: what the first arm would have said."""
    cost: float | None = None
    """In dollars, for an arm that wraps others, each with prices of its own."""
    gold: dict[str, Gold] = {}
    """The right answers. That of a free field is a hash, as its answer is."""
    grammars: dict[str, float] | None = None
    """The milliseconds, within its latency, that each new grammar took to compile, by hash."""
    validity: Validity | None = None
    fields: int | None = None
    """How many the schema has. This and the rest are for the method `schema`."""
    free_share: float | None = None
    free_ms: float | None = None


class RetryRow(Row):
    """A failed case was asked again after the timing. It is no sample of speed or accuracy."""

    kind: Literal["retry"] = "retry"
    id: str
    repeat: int = 0
    error: str | None = None


class SharedFileRow(Row):
    """The arm loaded a file that an arm of another checkout loaded too, which voids the run."""

    kind: Literal["shared_file"] = "shared_file"
    path: str


class ProbeRow(Row):
    """The time of a fixed workload between two blocks, which shows how busy the machine was."""

    kind: Literal["probe"] = "probe"
    ms: float


class EvidenceRow(Row):
    """What a readout's `diagnose` found on a question where arms disagree."""

    kind: Literal["evidence"] = "evidence"
    id: str
    question: str
    option_ids: dict[str, list[int]]
    probabilities: dict[str, dict[str, float]]
    option_mass: float | None = None


class SpeedFigures(BaseModel):
    """An arm's speed on its first askings, or on all."""

    cases: int
    p50_ms: float | None = None
    p95_ms: float | None = None
    questions_per_s: float | None = None


class LatencyRow(Identity):
    """A run's summary. A resumed run gets a second one, and the later stands."""

    kind: Literal["latency"] = "latency"
    latency: float | None
    """Wall seconds, summed over the arm's blocks."""
    complete: bool
    cases: int
    questions: int
    failed: int
    flaky: int = 0
    """The failed cases that were answered when they were asked again."""
    unsent: int = 0
    units: int | None = None
    """How many of the cases are neither repeats nor copies, nor of one group."""
    probe_ms: float | None = None
    """The mean of the run's `probe` rows."""
    p50_ms: float | None = None
    p95_ms: float | None = None
    questions_per_s: float | None = None
    cases_per_s: float | None = None
    askings: dict[Askings, SpeedFigures] = {}
    """The figures above are the worse of these. There is no `first` if no message was repeated."""
    first_token_ms: float | None = None
    """The median."""
    compile_ms: float | None = None
    """The mean for one grammar, whether in the warm-up or on the clock."""
    ms_per_token: float | None = None
    decode_ms_per_token: float | None = None
    valid_share: float | None = None
    accuracy: float | None = None
    novel_share: float | None = None
    """Of the cases, those that the arm found unlike any that it learned from."""
    floor: float | None = None
    """The accuracy of always giving each question's commonest gold answer."""
    prompts_hash: str | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    computed_tokens: int | None = None
    generated_tokens: int | None = None
    forward_passes: int | None = None
    requests: int | None = None
    cold_verified: bool | None = None
    cost_per_1000_cases: float | None = None
    fallback_share: float | None = None


class AgreementRow(Row):
    kind: Literal["agreement"] = "agreement"
    run: str
    against_run: str
    group: str
    time: str
    task: str
    backend: str
    against: str
    label: str
    against_label: str
    questions: int
    agreement: float | None
    same_prompt: bool | None


class AcceptedRow(Row):
    """The user has made a run the start of its arm's baseline."""

    kind: Literal["accepted"] = "accepted"
    run: str


@dataclass(frozen=True)
class Run:
    """One arm measured on one task: all that analysis is given."""

    header: RunRow
    cases: list[CaseRow]
    evidence: list[EvidenceRow] = field(default_factory=list)
    probes_ms: list[float] = field(default_factory=list)
    retries: dict[tuple[int, str], RetryRow] = field(default_factory=dict)
    """By the repeat and id of the case that failed."""
    shared_file: str | None = None

    @property
    def complete(self) -> bool:
        return len(self.cases) >= self.header.planned_cases and not self.shared_file

    def is_flaky(self, case: CaseRow) -> bool:
        """Return whether the case failed, and was answered when it was asked again."""
        retry = self.retries.get((case.repeat, case.id))
        if retry is None or retry.error is None:
            return retry is not None
        # A later repeat was a second asking too.
        later = (one for one in self.cases if one.id == case.id and one.repeat > case.repeat)
        return any(one.error is None for one in later)

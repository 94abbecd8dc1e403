"""The contract between `bench` and an engine: the arm that it is opened with, and its replies."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Event
from typing import Annotated, Any, Literal, Protocol, TypeVar, runtime_checkable

from pydantic import InstanceOf

from bench.arms.options import AnswerForm, CacheMode, CommonOptions, Options, Order, Role
from bench.core.answers import Answer, checked_answers
from bench.core.errors import CaseError, InvalidOutputError, RequestRefusedError
from bench.core.questions import Case, Content, Request

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_Options = TypeVar("_Options", bound=Options)

MethodKind = Literal["readout", "generation", "unknown"]

SCHEMA_METHOD = "schema"
"""The method that writes a whole JSON Schema, where the others answer its closed fields."""

RECORD_METHODS = ("json", "record", SCHEMA_METHOD)
"""The methods that ask all of a case's questions in one prompt."""

WHOLE_RECORD = "record"
"""Stands in place of a question id, for what belongs to such a prompt as a whole."""

Validity = Literal["valid", "refused", "invalid", "truncated"]
"""Whether an output kept to its schema, was refused, broke it, or ran out of tokens."""

abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)
"""An event that the caller of `answer` sets when it gives up, so that queued work can stop."""


@dataclass(frozen=True)
class Example:
    """A state with its answers, which a model is shown as earlier turns of the chat."""

    state: Content
    options: dict[str, str]
    """The answers, by question id."""


@dataclass(frozen=True, kw_only=True)
class Arm:
    """A backend with its method and settings. None leaves a choice to the backend."""

    backend: str
    method: str
    label: str
    model: str = DEFAULT_MODEL
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None
    threads: int | None = None
    answers: AnswerForm = "names"
    order: Order = "state-first"
    template: str | None = None
    """The path of the user's Jinja template."""
    system: str | None = None
    """The path of the user's system prompt."""
    examples: str | None = None
    shots: int | None = None
    shown_examples: tuple[Example, ...] = ()
    """The examples that `examples` and `shots` select."""
    schema: dict[str, Any] | None = None
    """The JSON Schema that the questions came from."""
    response_model: Any = None
    """The Pydantic model that `schema` came from. An arm in a worker has only the schema."""
    tool: str | None = None
    """The name of the tool that `schema` came from."""
    cache: CacheMode = "shared"
    parallel: int = 1
    """How many threads will call `answer` at once."""
    may_be_down: bool = False
    """Whether it should open though its server does not answer, as a served fallback must."""
    trust_remote_code: bool = False
    transcript: bool = False
    """Whether replies should carry their `exchanges`."""
    live: bool = False
    """Whether it answers real traffic, and not the cases of a measured run."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Every `key=value` as the user gave it: the backend's own, and overrides of the above."""
    declined: Mapping[str, str] = field(default_factory=dict)
    """The questions that only the other arms of its run are asked, each with the reason."""
    options: Options | None = field(default=None, compare=False)
    """The backend's own keys, validated by its plugin's model. See `options_as`."""

    def options_as(self, model: type[_Options]) -> _Options:
        """Return the arm's typed options, or the part of them that `model` declares."""
        return (
            self.options if isinstance(self.options, model) else model.parse(self.keys, self.label)
        )

    def part_of(self, case: Case) -> Case | None:
        """Return the part of a case that this arm is asked, or None if that is nothing."""
        if self.method == SCHEMA_METHOD:
            return case.with_schema(self.schema) if case.asks_shared_schema else case
        if not case.request.questions:
            return None
        case = case.with_schema(None)
        if not self.declined:
            return case
        asked = case.request.questions.items()
        kept = {name: question for name, question in asked if name not in self.declined}
        return case.asking(kept) if kept else None

    def parts_of(self, requests: Iterable[Request]) -> list[Request]:
        parts = (self.part_of(Case(id="", request=request)) for request in requests)
        return [part.request for part in parts if part]

    @cached_property
    def common(self) -> CommonOptions:
        return self.options_as(CommonOptions)

    @property
    def in_worker(self) -> bool:
        return bool(self.common.interpreter or self.common.cwd)

    @property
    def children(self) -> dict[str, "Arm"]:
        """The arms that it wraps, by key."""
        return {key: value for key, value in self.options or () if isinstance(value, Arm)}

    def map(self, change: Callable[["Arm"], "Arm"]) -> "Arm":
        """Apply `change` to the arm, and to every arm that it wraps."""
        children = {key: child.map(change) for key, child in self.children.items()}
        options = self.options and self.options.model_copy(update=children)
        return change(replace(self, options=options))


ChildArm = Annotated[InstanceOf[Arm], Role.CHILD]
"""The type of an option that is an arm itself: a name from `bench.toml`, or a quoted spec."""


@dataclass(frozen=True, kw_only=True)
class Description:
    """What really runs behind an arm. Unknown is None."""

    model: str | None = None
    revision: str | None = None
    dtype: str | None = None
    device: str | None = None
    threads: int | None = None
    kernel: str | None = None
    """For a transformers model: `onednn`, `mkl` or `torch`, or `stock` if it is not tuned."""
    temperature: float | None = None
    """The temperature of a readout's probabilities, if it takes `temperature=`."""
    has_prompt: bool = True
    """False for an encoder or heads, which bring a model of their own and see the state alone."""
    fitted_labels: int | None = None
    """How many labels its heads learned from."""
    teacher: str | None = None
    """Whose answers those labels were, unless they were gold."""
    versions: dict[str, str] = field(default_factory=dict)
    url: str | None = None
    """The server's address, without credentials."""
    round_trip_ms: float | None = None
    """The time of a request to the idle server."""
    warnings: list[str] = field(default_factory=list)
    """What a reader must know before trusting this arm's figures."""
    tips: list[str] = field(default_factory=list)
    """How the arm could be faster on this machine."""


@dataclass(frozen=True)
class Exchange:
    """One prompt and its raw output, for `--transcript`. It never reaches a row."""

    prompt: str
    output: str


@dataclass(frozen=True, kw_only=True)
class Reply:
    """An answer to every question of a request, and what that cost. Unknown is None, never 0."""

    answers: dict[str, Answer]
    prompt_hash: str | None = None
    """`hash_token_ids` of the prompts that the model really saw."""
    prompt_tokens: int | None = None
    """The lengths of all prompts given to the engine, summed, whether cached or not."""
    cached_tokens: int | None = None
    """How many of `prompt_tokens` were reused, from another case or another question."""
    computed_tokens: int | None = None
    """How many tokens went through the model, options' and generated ones included."""
    generated_tokens: int | None = None
    generated_ids: dict[str, list[int]] | None = None
    """The tokens that spelt each answer, or the `WHOLE_RECORD`, without the end-of-turn token."""
    forward_passes: int | None = None
    requests: int | None = None
    """HTTP requests, retries included."""
    wait_ms: float | None = None
    """Time spent queueing for the engine."""
    client_cpu_ms: float | None = None
    """CPU time that this process spent on the HTTP requests."""
    first_token_ms: float | None = None
    """From the call of `answer` to the first generated token."""
    cold: bool | None = None
    """Under `cache=cold`: whether it is certain that no other case's work was reused."""
    cache_hit: bool = False
    """Whether the whole reply came from a cache, so that its latency is not the model's."""
    latency_ms: float | None = None
    """From `replay`, which is not timed: how long the call would have taken, if the log tells."""
    answered_by: Literal["first", "fallback"] | None = None
    """From a cascade: which of its arms gave the answers."""
    first_answers: dict[str, Answer] | None = None
    """From a cascade in shadow mode: what its first arm would have said."""
    cost: float | None = None
    """The cost in dollars, from an arm that wraps others with prices of their own."""
    compile_ms: dict[str, float] | None = None
    """The time to compile each grammar that this request was the first to need, by its hash."""
    validity: Validity | None = None
    """From the method `schema`."""
    error: str | None = None
    """Why the output is not valid. It fails the case, whose costs are still known."""
    free_fields: dict[str, str] | None = None
    """From the method `schema`: the hash of each field that is no question, by its path."""
    free_share: float | None = None
    """The share of the output's text that those fields take up, their keys included."""
    free_ms: float | None = None
    """The time spent generating that text."""
    exchanges: list[Exchange] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A readout's token ids and probabilities for one question, by option."""

    option_ids: dict[str, list[int]]
    """Each option's usual tokens, without the end-of-turn token."""
    probabilities: dict[str, dict[str, float]]
    """By scoring rule, such as `branch` or `greedy`, for those that the engine can work out."""
    option_mass: float | None = None


class Backend(Protocol):
    """An opened arm."""

    def describe(self) -> Description: ...

    def answer(self, request: Request) -> Reply:
        """Answer every question of a request. Many threads may call it at once.

        `CaseError` fails the case, and `BenchError` ends the run. The questions of a request may
        share work. Different requests may share a common prefix only when the arm's cache is
        `shared`.
        """
        ...

    def forget(self) -> None:
        """Make sure that nothing asked so far can be answered from a cache."""
        ...

    def close(self) -> None: ...


@runtime_checkable
class Diagnosing(Protocol):
    """A readout that can give evidence for `bench explain`. It is asked only after timing."""

    def diagnose(self, request: Request) -> dict[str, Evidence]:
        """Return the evidence on each of the request's questions, by id."""
        ...


@runtime_checkable
class TakingTurns(Protocol):
    """A backend whose engine other arms may use too."""

    def take_turn(self) -> None:
        """Undo what other arms left in the engine. It is called, untimed, before each block."""
        ...


@runtime_checkable
class Replaying(Protocol):
    """A backend that answers from what a case has recorded. It is not timed.

    An arm that wraps such a backend is one too, and hands the case on.
    """

    def replay(self, case: Case) -> Reply: ...


def checked_reply(request: Request, reply: object) -> Reply:
    """Validate what a backend's `answer` returned, and complete its answers."""
    if not isinstance(reply, Reply) or not isinstance(reply.answers, dict):
        raise InvalidOutputError("invalid output: not a bench.Reply")
    if reply.error:
        errors = {"refused": RequestRefusedError, "invalid": InvalidOutputError}
        raise errors.get(str(reply.validity), CaseError)(reply.error)
    if request.json_schema is not None:  # a valid record may leave out an optional field
        written = {name: q for name, q in request.questions.items() if name in reply.answers}
        request = request.model_copy(update={"questions": written})
    return replace(reply, answers=checked_answers(request, reply.answers))

"""The System One shapes: questions, requests and cases."""

import json
import re
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from bench.core.errors import RequestRefusedError

MAX_OPTIONS = 255
MAX_LEVELS = 10
MAX_PATTERN_CHARS = 2_000
MAX_REGEX_TOKENS = 4_096
_MAX_LEVEL_NAME_CHARS = 32
_MATCH_TIMEOUT_S = 1

Content = str | dict[str, Any] | list[Any]
"""A state, instructions or a description: text, or JSON that is shown to the model as JSON."""

Gold = bool | int | str
"""A right answer: true or false, a level counted from 0, an option's name or a regex's text."""


class _Shape(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Choice(_Shape):
    """Pick one name. `criteria` maps each name to its description, or to None."""

    type: Literal["choice"] = "choice"
    instructions: Content | None = None
    criteria: dict[str, Content | None] = Field(min_length=1, max_length=MAX_OPTIONS)

    @property
    def options(self) -> tuple[str, ...]:
        return tuple(self.criteria)


class Noul(_Shape):
    """Yes or no. `criteria` may say what either means."""

    type: Literal["noul"] = "noul"
    instructions: Content | None = None
    criteria: dict[Literal["true", "false"], Content | None] | None = None

    @property
    def options(self) -> tuple[str, ...]:
        return ("true", "false")


class Score(_Shape):
    """Pick a level. `criteria` lists them, lowest first."""

    type: Literal["score"] = "score"
    instructions: Content | None = None
    criteria: list[Content] = Field(min_length=2, max_length=MAX_LEVELS)

    @property
    def options(self) -> tuple[str, ...]:
        return tuple(str(level) for level in range(len(self.criteria)))

    @property
    def level_names(self) -> list[str]:
        """Empty unless the levels are distinct, and short enough to answer with."""
        names = [level for level in self.criteria if isinstance(level, str)]
        usable = len(set(names)) == len(self.criteria)
        return names if usable and max(map(len, names)) <= _MAX_LEVEL_NAME_CHARS else []


class Regex(_Shape):
    """A free field that matches `pattern` in full. Only generation can answer it."""

    type: Literal["regex"] = "regex"
    instructions: Content | None = None
    pattern: str = Field(min_length=1, max_length=MAX_PATTERN_CHARS)
    max_tokens: int = Field(default=64, ge=1, le=MAX_REGEX_TOKENS)

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    def matches(self, text: str) -> bool:
        return search_pattern(self.pattern, text, in_full=True)


def search_pattern(pattern: str, text: str, in_full: bool = False) -> bool:
    """Match a user's pattern with a timeout. Python's `re` can take years over `(a+)+`."""
    match = regex.fullmatch if in_full else regex.search
    try:
        return bool(match(pattern, text, timeout=_MATCH_TIMEOUT_S))
    except regex.error as error:
        raise RequestRefusedError(f"a pattern is not a regular expression: {error}") from None
    except (TimeoutError, MemoryError):
        raise RequestRefusedError(
            "the text does not match the pattern within a second, as happens when one repeat "
            "holds another. Simplify the pattern"
        ) from None


Closed = Choice | Noul | Score
"""A question with a fixed list of options."""

Question = Annotated[Choice | Noul | Score | Regex, Field(discriminator="type")]
QuestionType = Literal["choice", "noul", "score", "regex"]
FieldType = Literal[QuestionType, "free"]
"""A `free` field of a schema is no question: only the method `schema` writes it."""

OPEN_TYPES = ("regex", "free")
"""The field types that have no list of options."""


class Request(_Shape):
    """All that a backend is told: a state and the questions about it, by id."""

    state: Content
    questions: dict[str, Question]
    json_schema: dict[str, Any] | None = None
    """The whole schema, for the method `schema`. The questions are its closed fields, if any."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.questions and self.json_schema is None:
            raise ValueError("a request needs at least one question")
        return self

    def to_wire(self) -> dict[str, Any]:
        """Return the `state` and `questions` of a System One request."""
        questions = {
            name: {key: value for key, value in question.model_dump().items() if value is not None}
            for name, question in self.questions.items()
        }
        return {"state": self.state, "questions": questions}


class Recorded(_Shape):
    """What a log says of the call that a case came from. It is no gold."""

    options: dict[str, str] = {}
    """The logged answers by question id. Empty if the call failed."""
    error: str | None = None
    latency_ms: float | None = None
    prompt_tokens: int | None = None
    generated_tokens: int | None = None
    cached_tokens: int | None = None
    """How many of `prompt_tokens` the provider had cached."""
    cache_hit: bool = False
    """Whether the whole reply came from a cache, so that its latency is not the model's."""


class Case(_Shape):
    """One request and one latency sample. A question with no entry in `gold` is unlabelled."""

    id: str
    request: Request
    gold: dict[str, Gold] = {}
    gold_record: dict[str, Any] | None = None
    """Gold as it was given, in a schema's shape. It holds that of the free fields."""
    asks_shared_schema: bool = False
    """Whether its questions are the closed fields of its task's schema, which arms are given."""
    recorded: Recorded | None = None
    group: str | None = None
    """Shared by cases that are not independent, such as the turns of a conversation."""
    time: float | None = None
    """When it arrived, in seconds since 1970."""
    is_sampled: bool = True
    """False for a call of a served log that is outside its fair sample of the router's replies."""

    @property
    def gold_options(self) -> dict[str, str]:
        return {name: gold_option(gold) for name, gold in self.gold.items()}

    def asking(self, questions: dict[str, Question]) -> "Case":
        """Return a copy that asks only these questions."""
        request = self.request.model_copy(update={"questions": questions})
        gold = {name: value for name, value in self.gold.items() if name in questions}
        return self.model_copy(update={"request": request, "gold": gold})

    def with_schema(self, json_schema: dict[str, Any] | None) -> "Case":
        if json_schema is self.request.json_schema:
            return self
        request = self.request.model_copy(update={"json_schema": json_schema})
        return self.model_copy(update={"request": request})

    def to_line(self) -> str:
        """Serialise it as a line of a task file, in ASCII so that any pipe carries it."""
        more = self.model_dump(include={"recorded", "group", "time"}, exclude_none=True)
        if (schema := self.request.json_schema) is not None:
            asked = {"state": self.request.state, "schema": schema}
            return json.dumps({"id": self.id, **asked, "gold": self.gold_record or {}, **more})
        return json.dumps({"id": self.id, **self.request.to_wire(), "gold": self.gold, **more})


def as_text(content: Content | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return json.dumps(content, ensure_ascii=False)


def gold_option(gold: Gold) -> str:
    """Spell gold as `options` and `answers.picked` do."""
    return str(gold).lower() if isinstance(gold, bool) else str(gold)

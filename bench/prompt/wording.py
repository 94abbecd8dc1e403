"""A question as words, before any tokenizer is involved.

Why `default.jinja` reads as it does, which a comment there can't say without changing its hash:

- A quoted state and the line "Answer with one option." raise the option mass from almost nothing.
- For yes-or-no questions and letters, the answer is begun for the model. Otherwise it gives the
  same answer to every case.
- A begun answer opens no quotation mark. The model would want to close it, which makes `card` lose
  to `card_lost`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, meta

from bench.arms.contract import Arm, Example
from bench.core.errors import BenchError, RequestRefusedError
from bench.core.questions import Choice, Content, Noul, Question, Regex, Request, Score, as_text
from bench.prompt.chat import Sandbox
from bench.prompt.record import Record, to_json
from bench.schema import Schema, cached_schema

_DEFAULT_TEMPLATE = Path(__file__).with_name("default.jinja")


@dataclass(frozen=True, kw_only=True)
class Message:
    user: str
    system: str | None = None
    earlier: tuple[str, ...] = ()
    """The turns before `user`: a user's text, its answer, and so on."""
    prefix: str = ""
    """The start of the model's answer, written for it."""
    spellings: tuple[str, ...] = ()
    """What the model must write after `prefix` for each of `question.options`."""

    @property
    def turns(self) -> list[tuple[str, str]]:
        """Each role with its text."""
        said = enumerate((*self.earlier, self.user))
        first = [] if self.system is None else [("system", self.system)]
        return [*first, *(("assistant" if index % 2 else "user", text) for index, text in said)]


@dataclass(frozen=True)
class Option:
    """An option as a template sees it."""

    label: str
    """What the model answers with: the name, or its letter."""
    name: str
    description: str

    @property
    def meaning(self) -> str:
        """What the label does not say already."""
        parts = (self.name if self.name != self.label else "", self.description)
        return ", ".join(filter(None, parts))


class Wording:
    """Writes questions as messages. `long_codes` replace letters for over 26 options."""

    def __init__(self, arm: Arm, long_codes: Sequence[str] = ()) -> None:
        self._path = Path(arm.template) if arm.template else _DEFAULT_TEMPLATE
        self._letters = arm.answers == "letters"
        self._order = arm.order
        self._long_codes = long_codes
        self._examples = arm.shown_examples
        self.system = read_system_prompt(arm.system) if arm.system else None
        self.schema = Schema.read(arm.schema, arm.response_model) if arm.schema else None
        jinja = Sandbox(undefined=StrictUndefined)
        try:
            syntax = jinja.parse(self._path.read_text("utf-8-sig"))
            self._template = jinja.from_string(syntax)
        except (OSError, UnicodeError) as error:
            raise BenchError(f"Can't read the template {self._path}: {error}") from None
        except TemplateSyntaxError as error:
            raise BenchError(f"{self._path}, line {error.lineno}: {error.message}") from None
        if "state" not in meta.find_undeclared_variables(syntax):
            raise BenchError(f"The template {self._path} never shows {{{{ state }}}}. Add it.")

    def write(self, state: Content, question: Question, name: str = "") -> Message:
        """Return the message for one question. `name` is its id in the examples' answers."""
        earlier: list[str] = []
        for example in self._examples:
            if (option := _answer_of(example, name, question)) is not None:
                shown = self._message(example.state, question)
                if not isinstance(question, Regex):
                    option = shown.spellings[question.options.index(option)]
                earlier += [shown.user, shown.prefix + option]
        return replace(self._message(state, question), earlier=tuple(earlier))

    def record(self, request: Request) -> Record:
        return Record(request.questions, self.schema)

    def write_record(
        self, request: Request, written: Callable[[Mapping[str, str]], str] | None = None
    ) -> Message:
        """Return the message that asks all of a request's questions as one JSON object.

        Our description of the record stands in the first turn, unless the user has a system prompt.
        """
        if request.json_schema is not None:
            return self._write_schema(request, request.json_schema)
        record = self.record(request)
        turns = self._turns(request, written or record.written)
        if self.system is None:
            state_first = self._order == "state-first" and len(turns) == 1
            parts = [turns[0], record.description()]
            turns[0] = "\n\n".join(parts if state_first else reversed(parts))
        return Message(system=self.system, earlier=tuple(turns[:-1]), user=turns[-1])

    def _write_schema(self, request: Request, source: dict[str, Any]) -> Message:
        """Return the message that asks for a whole schema.

        A system prompt stands in for the run's schema, but can't know a case's own. A small model
        copies the schema out unless that comes first, and its keys are named last.
        """
        schema = cached_schema(source)
        turns = self._turns(request, lambda options: as_text(schema.record_of(options)))
        keys = ", ".join(to_json(path[0]) for path in schema.order if len(path) == 1)
        shape = f"one JSON object that has the keys {keys}" if keys else "JSON"
        task = f"Extract the data from the text. Answer with {shape}."
        if self.system is None or not (self.schema and self.schema.source == source):
            turns[::2] = [f'Text: "{state}"\n\n{task}' for state in turns[::2]]
            turns[0] = f"JSON Schema:\n{as_text(source)}\n\n{turns[0]}"
        return Message(system=self.system, earlier=tuple(turns[:-1]), user=turns[-1])

    def _turns(self, request: Request, written: Callable[[Mapping[str, str]], str]) -> list[str]:
        """Return each example's state and record, and then the request's state."""
        turns = []
        for example in self._examples:
            known = {
                name: _answer_of(example, name, question)
                for name, question in request.questions.items()
            }
            if options := {name: value for name, value in known.items() if value is not None}:
                turns += [as_text(example.state), written(options)]
        return [*turns, as_text(request.state)]

    def _message(self, state: Content, question: Question) -> Message:
        options = self._options(question)
        variables = {
            "state": as_text(state),
            "type": question.type,
            "instructions": as_text(question.instructions),
            "options": options,
            "pattern": question.pattern if isinstance(question, Regex) else None,
            "letters": self._letters,
            "order": self._order,
        }
        try:
            rendered = self._template.make_module(variables)
        except Exception as error:  # a template is code, and can raise anything
            raise BenchError(f"The template {self._path} failed: {error}") from None
        system = getattr(rendered, "system", None) if self.system is None else self.system
        prefix = str(getattr(rendered, "answer_prefix", ""))
        # Tokens carry the space before a word, so a prefix's last space belongs to the option.
        space = " " if prefix.endswith(" ") and options else ""
        return Message(
            user=str(rendered).strip(),
            system=None if system is None else str(system),
            prefix=prefix.removesuffix(space),
            spellings=tuple(space + option.label for option in options),
        )

    def _options(self, question: Question) -> list[Option]:
        named = _names_and_descriptions(question)
        labels: Sequence[str] = [name for name, _ in named]
        if self._letters:
            labels = ascii_uppercase if len(named) <= len(ascii_uppercase) else self._long_codes
        if len(labels) < len(named):
            raise RequestRefusedError(
                f"{len(named)} options need more single-token letters than exist; use answers=names"
            )
        return [
            Option(label, name, as_text(description))
            for label, (name, description) in zip(labels, named, strict=False)
        ]


def read_system_prompt(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise BenchError(f"Cannot read the system prompt {path}: {cause}.") from None


def _answer_of(example: Example, name: str, question: Question) -> str | None:
    option = example.options.get(name)
    return option if isinstance(question, Regex) or option in question.options else None


def _names_and_descriptions(question: Question) -> list[tuple[str, Content | None]]:
    match question:
        case Choice():
            return list(question.criteria.items())
        case Noul():
            meanings = question.criteria or {}
            return [("Yes", meanings.get("true")), ("No", meanings.get("false"))]
        case Score() if question.level_names:
            return [(level, None) for level in question.level_names]
        case Score():
            return list(zip(question.options, question.criteria, strict=True))
        case Regex():
            return []

"""A question as words, before any tokenizer is involved."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Self

from jinja2 import StrictUndefined, TemplateSyntaxError, meta

from bench.backend import Arm
from bench.errors import BenchError, RequestRefusedError
from bench.prompt.chat import Sandbox
from bench.questions import Choice, Content, Noul, Question, Regex, Score

_DEFAULT_TEMPLATE = Path(__file__).with_name("default.jinja")


@dataclass(frozen=True, kw_only=True)
class Message:
    user: str
    system: str | None = None
    prefix: str = ""
    """The start of the model's answer, written for it."""
    spellings: tuple[str, ...] = ()
    """What the model must write after `prefix` for each of `question.options`."""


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
    def __init__(
        self,
        template: str | None = None,
        *,
        letters: bool = False,
        order: str = "state-first",
        long_codes: Sequence[str] = (),
    ) -> None:
        """`long_codes` stand in for letters where a question has more than 26 options."""
        self._path = Path(template) if template else _DEFAULT_TEMPLATE
        self._letters = letters
        self._order = order
        self._long_codes = long_codes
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

    @classmethod
    def for_arm(cls, arm: Arm, long_codes: Sequence[str] = ()) -> Self:
        letters = arm.answers == "letters"
        return cls(arm.template, letters=letters, order=arm.order, long_codes=long_codes)

    def write(self, state: Content, question: Question) -> Message:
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
        system = getattr(rendered, "system", None)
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
                f"there are no single-token letters for {len(named)} options; use answers=names"
            )
        return [
            Option(label, name, as_text(description))
            for label, (name, description) in zip(labels, named, strict=False)
        ]


def as_text(content: Content | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return json.dumps(content, ensure_ascii=False)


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

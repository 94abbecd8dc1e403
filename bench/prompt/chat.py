"""Jinja for templates that we did not write, such as a model's chat template.

transformers' own renderer would import torch.
"""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from os.path import commonprefix
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from bench.core.errors import BenchError

_MAX_REPEAT = 1_000_000


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, which also refuses the operators that can fill memory in one step."""

    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, **options: Any) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, **options)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" or _size(left) * _size(right) > _MAX_REPEAT:
            raise SecurityError(f"the result of {operator} could be too large")
        return super().call_binop(context, operator, left, right)


def _size(operand: Any) -> float:
    return abs(operand) if isinstance(operand, int | float) else len(operand)


_SLOT = "\ue000slot\ue000"
# Some templates print the date, which would change every prompt's hash overnight.
_TODAY = datetime(2026, 1, 1)


_CLOSED_THOUGHT = re.compile(r"\s*|.*(</[^<>]*>|<[^|<>]+\|>|\[/[^]]*\])\s*", re.DOTALL)


class ChatTemplate:
    """The text that a model expects around messages. Users' text never passes through it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._source = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", source)
        self._special_tokens = special_tokens
        self.around = lru_cache(maxsize=64)(self._around)

    def _around(self, *roles: str) -> list[str]:
        """Return the text before, between and after the messages, up to the answer's start."""
        if roles[0] == "system" and not self._holds_system:
            before, *rest = self.around(*roles[1:])
            return [before, "\n\n", *rest]  # as the model's makers advise: in the user's turn
        *between, prompted = self._frame(roles)
        return [*between, _start_of_answer(prompted, self._frame((*roles, "assistant"))[-2])]

    @property
    def after_answer(self) -> str:
        """The text that follows an answer. Some templates only open the user's next turn."""
        closing = self._frame(("user", "assistant"))[-1]
        return closing + self._frame(("user", "assistant", "user"))[2]

    @cached_property
    def _holds_system(self) -> bool:
        try:
            return bool(self._frame(("system", "user")))
        except BenchError:
            return False

    def _frame(self, roles: Sequence[str]) -> list[str]:
        """Render the template around placeholders, as text or else as a multimodal part."""
        fault = f"it can't hold {' and '.join(dict.fromkeys(roles))} text."
        for content in (_SLOT, [{"type": "text", "text": _SLOT}]):
            try:
                frame = self._rendered(roles, content).split(_SLOT)
            except (TemplateError, TypeError) as error:
                fault = str(error) if content is _SLOT else fault
                continue
            if len(frame) == len(roles) + 1:
                return frame
        raise BenchError(f"The model's chat template failed: {fault}")

    def _rendered(self, roles: Sequence[str], content: object) -> str:
        jinja = Sandbox(extensions=["jinja2.ext.loopcontrols"])
        jinja.filters["tojson"] = _to_json
        return jinja.from_string(self._source).render(
            messages=[{"role": role, "content": content} for role in roles],
            add_generation_prompt=roles[-1] == "user",
            enable_thinking=False,
            thinking=False,
            raise_exception=_raise,
            strftime_now=_TODAY.strftime,
            **self._special_tokens,
        )


def _start_of_answer(prompted: str, written: str) -> str:
    """Return the text before an answer, from a template's generation prompt and its history.

    `written` is what precedes an earlier answer, and may go on to open the answer's channel.
    `prompted` is the generation prompt, and may go on to open a thought.
    """
    if prompted.rstrip().endswith("<think>") and "</think>" not in written:
        return prompted + "\n</think>\n\n"
    if written.startswith(prompted):
        return written
    start = commonprefix([prompted, written])  # noqa: RUF071 (these are no paths)
    if not written.removeprefix(start).strip() and _CLOSED_THOUGHT.fullmatch(
        prompted[len(start) :]
    ):
        return prompted
    if prompted.rstrip().endswith("<think>"):
        return written
    raise BenchError(
        "The model's chat template starts a new answer in one way and an earlier one in another, "
        "so the place of the answer is unknown. Run the model on a server, with openai:json."
    )


def _to_json(value: object, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)

"""Jinja for templates that we did not write, such as a model's chat template.

transformers' own renderer would import torch.
"""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from bench.errors import BenchError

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


class ChatTemplate:
    """The text that a model expects around messages. Users' text never passes through it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._source = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", source)
        self._special_tokens = special_tokens

    @cached_property
    def around_user(self) -> list[str]:
        """What stands before and after a user's message, up to the start of the answer."""
        return self._frame("user")

    @cached_property
    def around_system_and_user(self) -> list[str]:
        return self._frame("system", "user")

    @cached_property
    def after_answer(self) -> str:
        return self._frame("user", "assistant")[-1]

    def _frame(self, *roles: str) -> list[str]:
        jinja = Sandbox(extensions=["jinja2.ext.loopcontrols"])
        jinja.filters["tojson"] = _to_json
        try:
            text = jinja.from_string(self._source).render(
                messages=[{"role": role, "content": _SLOT} for role in roles],
                add_generation_prompt=roles[-1] == "user",
                enable_thinking=False,
                thinking=False,
                raise_exception=_raise,
                strftime_now=_TODAY.strftime,
                **self._special_tokens,
            )
        except (TemplateError, TypeError) as error:
            raise BenchError(f"The model's chat template failed: {error}") from None
        if text.rstrip().endswith("<think>"):  # a template that always starts a thought
            text += "\n</think>\n\n"
        frame = text.split(_SLOT)
        if len(frame) != len(roles) + 1:
            raise BenchError(f"The model's chat template can't hold {' and '.join(roles)} text.")
        return frame


def _to_json(value: object, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)

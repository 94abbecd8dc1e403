"""A request to a chat API, split into its settings, its system prompt and its turns."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from bench.chat import shapes
from bench.chat.messages import Turn, request_turns, system_prompt
from bench.core.hashing import hash_json

Settings = dict[str, Any]

_AFFECT_THE_ANSWER = {
    *("model", "response_format", "text", "tools", "tool_choice", "parallel_tool_calls"),
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "chat_template_kwargs"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "truncation"),
    *("reasoning", "reasoning_effort", "verbosity"),
}
"""A certificate records these, and holds only for calls that have the same."""
_CHANGE_NO_ANSWER = {
    *("stream", "stream_options", "user", "metadata", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention"),
}
_SUPPORTED_VALUES: dict[str, list[object]] = {
    "n": [1],
    "logprobs": [False],
    "store": [False],
    "background": [False],
    "include": [[], ["reasoning.encrypted_content"]],  # a local answer has no reasoning
}
"""Fields that a local answer can honour only at these values."""
_CONVERSATION = shapes.MESSAGES.keys | shapes.SYSTEM.keys
_AZURE_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")
_USUAL_PATH = re.compile(r"(/openai)?(/v1)?/(chat/completions|responses)")

UNSUPPORTED = "unsupported_fields"
"""In settings: the names of the call's other fields, which a local answer can't honour."""


@dataclass(frozen=True)
class ChatCall:
    settings: Settings
    system: str
    turns: list[Turn]
    """All turns but the system prompt."""

    @classmethod
    def read(cls, request: object, path: str = "", *, is_whole: bool = True) -> Self:
        """Read a request. `is_whole` is false where its fields stand among a log line's own."""
        turns = request_turns(request)
        fields = request if isinstance(request, dict) else {}
        given = {name: value for name, value in sorted(fields.items()) if value is not None}
        settings = {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in given.items()
            if name in _AFFECT_THE_ANSWER
        }
        settings["api"] = "responses" if "input" in given else "chat"
        if deployment := _AZURE_DEPLOYMENT.search(path):
            settings["deployment"] = deployment[1]
        elif path and not _USUAL_PATH.fullmatch(path):  # a proxy may route by it
            settings["path"] = path
        unsupported = [
            name
            for name, value in given.items()
            if not (
                name in _AFFECT_THE_ANSWER or name in _CHANGE_NO_ANSWER or name in _CONVERSATION
            )
            if value not in _SUPPORTED_VALUES.get(name, ())
        ]
        if unsupported and is_whole:
            settings[UNSUPPORTED] = unsupported
        others = [turn for turn in turns if turn.role != "system"]
        return cls(settings, system_prompt(request, turns), others)

    @cached_property
    def settings_hash(self) -> str:
        return hash_json(self.settings)


def hash_turns(turns: list[Turn]) -> str:
    return hash_json(json.dumps(turns, default=str))

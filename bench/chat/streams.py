"""A chat completion as the server-sent events of a stream, and back."""

import json
from typing import Any

from bench.core.errors import CaseError
from bench.core.json_fields import dig, items

_DONE = "[DONE]"
_LAST_EVENTS = ("response.completed", "response.incomplete")


def as_events(completion: dict[str, Any], *, with_usage: bool) -> str:
    """Return a completion as a stream, with its whole message in one chunk."""
    [choice] = completion["choices"]
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
    head = {key: completion[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    chunks = [
        head | {"choices": [{"index": 0, "delta": part, "finish_reason": reason}]}
        for part, reason in ((delta, None), ({}, choice["finish_reason"]))
    ]
    if with_usage:
        chunks.append(head | {"choices": [], "usage": completion["usage"]})
    return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), _DONE))


def completion_in(content: bytes) -> object:
    """Return the completion or the response that a reply holds, whether it was streamed or not."""
    try:
        if content.lstrip().startswith(b"{"):
            return json.loads(content)
        lines = [line[5:].strip() for line in content.splitlines() if line.startswith(b"data:")]
        chunks = [json.loads(line) for line in lines if line != _DONE.encode()]
        if chunks and dig(chunks[-1], "type") in _LAST_EVENTS:
            return chunks[-1].get("response")
        return _assembled(chunks)
    except (ValueError, TypeError, RecursionError):
        raise CaseError("invalid reply: it is neither JSON nor a stream of it") from None


def _assembled(chunks: list[Any]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant"}
    functions: dict[object, dict[str, str]] = {}
    finish_reason = usage = None
    for chunk in chunks:
        delta = dig(chunk, "choices", 0, "delta")
        _extend(message, delta, "content", "refusal")
        for call in items(delta, "tool_calls"):
            function = functions.setdefault(dig(call, "index"), {})
            _extend(function, dig(call, "function"), "name", "arguments")
        finish_reason = dig(chunk, "choices", 0, "finish_reason") or finish_reason
        usage = dig(chunk, "usage") or usage
    if not finish_reason:
        raise CaseError("invalid reply: its stream ended before it did")
    if functions:
        message["tool_calls"] = [
            {"type": "function", "function": part} for part in functions.values()
        ]
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def _extend(whole: dict[str, Any], delta: object, *keys: str) -> None:
    for key in keys:
        if piece := dig(delta, key):
            whole[key] = whole.get(key, "") + piece

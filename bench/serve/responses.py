"""A local answer in the shape of OpenAI's Responses API, whole or as a stream."""

import json
import secrets
import time
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from bench.arms.contract import Reply

_ECHOED: dict[str, object] = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}
_MAX_REMEMBERED_CHARS = 2**24


def response_of(
    body: dict[str, Any], record: str, tool: str | None, reply: Reply, model: str
) -> dict[str, Any]:
    item: dict[str, Any]
    if tool:
        item = {"type": "function_call", "id": _new_id("fc"), "call_id": _new_id("call")}
        item |= {"name": tool, "arguments": record}
    else:
        text = {"type": "output_text", "text": record, "annotations": [], "logprobs": []}
        item = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [text]}
    return {
        "id": _new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "model": model,
        "output": [item | {"status": "completed"}],
        **{name: body.get(name, default) for name, default in _ECHOED.items()},
        "usage": usage_of(reply),
    }


def usage_of(reply: Reply) -> dict[str, object]:
    tokens_in, tokens_out = reply.prompt_tokens or 0, reply.generated_tokens or 0
    cached = {"cached_tokens": reply.cached_tokens or 0, "cache_write_tokens": 0}
    return {
        "input_tokens": tokens_in,
        "input_tokens_details": cached,
        "output_tokens": tokens_out,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens_in + tokens_out,
    }


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(24)}"


def as_response_events(response: dict[str, Any]) -> str:
    return "".join(
        f"event: response.{name}\ndata: "
        f"{json.dumps({'type': f'response.{name}', 'sequence_number': number, **fields})}\n\n"
        for number, (name, fields) in enumerate(_events(response))
    )


def _events(response: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    [item] = response["output"]
    begun: dict[str, Any] = response | {"status": "in_progress", "output": [], "usage": None}
    place = {"item_id": item["id"], "output_index": 0}
    is_call = item["type"] == "function_call"
    nothing: dict[str, object] = {"arguments": ""} if is_call else {"content": []}
    empty = item | {"status": "in_progress"} | nothing
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    yield "output_item.added", {"output_index": 0, "item": empty}
    if is_call:
        whole = {"name": item["name"], "arguments": item["arguments"]}
        yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "function_call_arguments.done", place | whole
    else:
        [part], place = item["content"], place | {"content_index": 0}
        yield "content_part.added", place | {"part": part | {"text": ""}}
        yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": response}


class LocalResponses:
    """The latest local answers, kept because the upstream does not know their ids."""

    def __init__(self) -> None:
        self._items: OrderedDict[str, str] = OrderedDict()
        self._chars = 0

    def remember(self, client: str, body: dict[str, Any], response: dict[str, Any]) -> None:
        output = [{key: item[key] for key in item if key != "id"} for item in response["output"]]
        self._items[client + response["id"]] = text = json.dumps([*_input_items(body), *output])
        self._chars += len(text)
        while self._chars > _MAX_REMEMBERED_CHARS:
            self._chars -= len(self._items.popitem(last=False)[1])

    def with_earlier_turns(self, client: str, body: dict[str, Any]) -> dict[str, Any] | None:
        """Return the call with a local `previous_response_id` replaced by its turns, or None."""
        earlier = self._items.get(f"{client}{body.get('previous_response_id')}")
        if earlier is None:
            return None
        rest = {key: value for key, value in body.items() if key != "previous_response_id"}
        return rest | {"input": [*json.loads(earlier), *_input_items(body)]}


def _input_items(body: dict[str, Any]) -> list[Any]:
    given = body.get("input") or []
    return given if isinstance(given, list) else [{"role": "user", "content": given}]

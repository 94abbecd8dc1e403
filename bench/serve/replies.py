"""A local answer as the reply that a chat call expects."""

import secrets
import time
from typing import Any

from starlette.responses import Response

from bench.arms.contract import Reply
from bench.chat.streams import as_events
from bench.core.json_fields import dig
from bench.serve.errors import json_response
from bench.serve.responses import as_response_events, response_of


def chat_reply(
    body: dict[str, Any], record: str, tool: str | None, reply: Reply, model: str
) -> dict[str, Any]:
    """Return a completion, or a response if `body` is a call of the Responses API."""
    if "input" in body:
        return response_of(body, record, tool, reply, model)
    message: dict[str, Any] = {"role": "assistant", "content": record, "refusal": None}
    if tool:
        function = {"name": tool, "arguments": record}
        call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    finish_reason = "tool_calls" if tool else "stop"
    tokens_in, tokens_out = reply.prompt_tokens or 0, reply.generated_tokens or 0
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [
            {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
        ],
        "usage": {
            "prompt_tokens": tokens_in,
            "completion_tokens": tokens_out,
            "total_tokens": tokens_in + tokens_out,
        },
    }


def json_or_stream(body: dict[str, Any], written: dict[str, Any]) -> Response:
    """Return a reply from `chat_reply` as JSON, or as a stream if the call asks for one."""
    if not body.get("stream"):
        return json_response(written)
    if "input" in body:
        events = as_response_events(written)
    else:
        events = as_events(written, with_usage=bool(dig(body, "stream_options", "include_usage")))
    return Response(events, media_type="text/event-stream")

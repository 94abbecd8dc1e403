"""The known shapes of a chat call, as JMESPath. To know one more, add its paths here."""

from bench.chat.paths import Paths


def _span(*names: str) -> list[str]:
    """Return the paths of OpenTelemetry attributes: flat, in an object, or in OTLP's pairs."""
    forms = ('"{}"', 'attributes."{}"', "attributes[?key=='{}'].value.* | [0][0]")
    return [form.format(name) for name in names for form in forms]


# In a line of a log, unless the line itself is the request or the response.
REQUEST_KEYS = ("request", "body", "params", "input", "inputs", "request_body")
RESPONSE_KEYS = ("response", "output", "outputs", "completion", "response_body")
RESPONSE = Paths(*RESPONSE_KEYS, "result.message", *_span("gen_ai.output.messages"))
FAILURE = Paths("error", "errors", "exception", "errorMessage", "error_message")
STATUS = Paths("status_code", "statusCode", "status", "code")
CACHE_HIT = Paths(
    *("cache_hit", "cacheHit", "from_cache", "cached", "cache_status", "metadata.cache_hit"),
    *("_hidden_params.cache_hit", "hidden_params.cache_hit"),
)
SERVED = "x_served"
"""The key that `bench serve --log` adds. The answers under it are local, and not labels."""

# In a request.
MESSAGES = Paths(
    *("messages", "contents", "conversations", "body.messages", "input"),
    *_span("gen_ai.input.messages"),
)
SYSTEM = Paths(
    *("system", "instructions", "systemInstruction", "system_instruction"),
    *("config.system_instruction", *_span("gen_ai.system_instructions")),
)
TOOLS = Paths(
    "tools[0].functionDeclarations", "tools[0].function_declarations", "tools", "functions"
)

# In a response.
OUTPUT = Paths(
    *("choices[0].message", "candidates[0].content", "output.message", "output", "message"),
    "messages",
)
FINISH_REASON = Paths(
    *("choices[0].finish_reason", "candidates[0].finishReason", "candidates[0].finish_reason"),
    *("stop_reason", "stopReason", "incomplete_details.reason", "finish_reason", "done_reason"),
)
CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
REFUSED = {
    *("content_filter", "content_filtered", "refusal", "guardrail_intervened", "safety"),
    *("recitation", "blocklist", "prohibited_content", "spii"),
}
USAGE = Paths("usage", "usageMetadata", "usage_metadata")

# In a message.
ROLE = Paths("role", "from", "type")
CONTENT = Paths("content", "parts", "value")
MESSAGE_CALLS = Paths("tool_calls", "function_call")
ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "model", "ai", "gpt"], "assistant"),
    **dict.fromkeys(["tool", "function", "observation", "function_call_output"], "tool"),
}

# In a part of a message. Some APIs give a part a `type`, and others a key of that name.
TEXT_PARTS = {None, "text", "input_text", "output_text"}
CALL_PARTS = {"tool_use", "tool_call", "tool-call", "function_call"}
RESULT_PARTS = {
    *("tool_result", "tool-result", "tool_call_response", "toolResult"),
    *("functionResponse", "function_response"),
}
CALL = Paths("function", "functionCall", "function_call", "toolUse")
ARGUMENTS = Paths("arguments", "input", "args")

# In a usage, or in a span.
PROMPT_TOKENS = Paths(
    *("prompt_tokens", "promptTokenCount", "prompt_token_count"),
    *_span("gen_ai.usage.input_tokens"),
)
UNCACHED_TOKENS = Paths("input_tokens", "inputTokens")
"""Where `CACHE_READ_TOKENS` or `CACHE_WRITE_TOKENS` stand beside it, it leaves them out."""
CACHE_READ_TOKENS = Paths("cache_read_input_tokens", "cacheReadInputTokens")
CACHE_WRITE_TOKENS = Paths("cache_creation_input_tokens", "cacheWriteInputTokens")
CACHED_TOKENS = Paths(
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"),
    *("cachedContentTokenCount", "cached_content_token_count", "prompt_cache_hit_tokens"),
    *_span("gen_ai.usage.cache_read.input_tokens"),
)
COMPLETION_TOKENS = Paths("completion_tokens", "candidatesTokenCount", "candidates_token_count")
OUTPUT_TOKENS = Paths("output_tokens", "outputTokens", *_span("gen_ai.usage.output_tokens"))
THINKING_TOKENS = Paths("thoughtsTokenCount", "thoughts_token_count")
TOTAL_TOKENS = Paths("total_tokens")

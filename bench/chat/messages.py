"""Reading the messages of any known chat API as turns."""

from typing import Any, NamedTuple

from bench.chat import shapes
from bench.chat.paths import from_json
from bench.core.json_fields import dig

_PLAIN_KEYS = {"role", "content"}


class ToolCall(NamedTuple):
    name: object
    arguments: object


class Turn(NamedTuple):
    role: str
    """`system`, `user`, `assistant`, `tool` or `unknown`."""
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    has_media: bool = False


def turns_of(messages: object, default_role: str = "user") -> list[Turn]:
    """Return the turns of a message or a list of them, without thinking. Otherwise return []."""
    if not isinstance(messages, (list, dict)):
        return []
    listed = messages if isinstance(messages, list) else [messages]
    turns = [_turn(message, default_role) for message in listed]
    return [] if {turn.role for turn in turns} == {"unknown"} else turns


def find_request(line: object) -> tuple[str | None, object, list[Turn]]:
    """Return the key of a log line that holds its request, the request, and its turns."""
    if not isinstance(line, dict):
        return None, None, []
    key, messages = shapes.MESSAGES.locate(line)
    if turns := turns_of(from_json(messages)):
        return key, line, turns
    for key in filter(line.__contains__, shapes.REQUEST_KEYS):
        request = from_json(line[key])
        if turns := request_turns(request):
            return key, request, turns
    return None, None, []


def request_turns(request: object) -> list[Turn]:
    if isinstance(request, list):
        return turns_of(request)
    key, messages = shapes.MESSAGES.locate(request)
    if key in ("input", "contents") and isinstance(messages, str) and dig(request, "model"):
        return [Turn("user", messages)]
    return turns_of(from_json(messages))


def system_prompt(request: object, turns: list[Turn]) -> str:
    """Return all of a call's system text, whether it stands beside the messages or among them."""
    texts = [turn.text for turn in turns if turn.role == "system"]
    if given := shapes.SYSTEM.first(request):
        content = dig(given, "parts") or from_json(given)
        texts.insert(0, _turn({"role": "system", "content": content}, "system").text)
    return "\n\n".join(filter(None, texts)).strip()


def _turn(message: object, default_role: str) -> Turn:
    if not isinstance(message, dict):
        return Turn("unknown")
    if message.keys() == _PLAIN_KEYS and type(message["content"]) is type(message["role"]) is str:
        return Turn(shapes.ROLES.get(message["role"].lower(), "unknown"), message["content"])
    key, named = shapes.ROLE.locate(message)
    kind = str(named).lower()
    if key == "type" and kind in shapes.CALL_PARTS:  # an item of the Responses API
        return Turn("assistant", calls=(_call(message),))
    is_other_item = key == "type" and (kind == "reasoning" or kind.endswith(("_call", "_output")))
    if is_other_item or message.get("phase") == "commentary":
        return Turn("tool")
    content_key, content = shapes.CONTENT.locate(message)
    listed = shapes.MESSAGE_CALLS.first(message) or []
    role = shapes.ROLES.get(kind)
    if key is None and (content_key == "parts" or default_role == "assistant"):
        role = default_role
    if role is None or (key != "role" and content is None and not listed):
        return Turn("unknown")
    calls = [_call(call) for call in (listed if isinstance(listed, list) else [listed])]
    texts, has_media, has_result = [], False, False
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, dict) and not part.get("thought"):
            part_type = part.get("type") and str(part["type"])
            text = part.get("text", part.get("content") if part_type else None)
            if part_type in shapes.TEXT_PARTS and isinstance(text, str):
                texts.append(text)
            elif part_type in shapes.CALL_PARTS or shapes.CALL.first(part):
                calls.append(_call(part))
            elif part_type in shapes.RESULT_PARTS or any(map(part.get, shapes.RESULT_PARTS)):
                has_result = True
            elif part is content and role == "assistant":  # a logger has parsed the reply
                calls.append(ToolCall(None, part))
            else:
                has_media = True
    role = "tool" if has_result and role == "user" and not texts else role
    return Turn(role, "\n".join(texts), tuple(calls), has_media)


def _call(call: Any) -> ToolCall:
    call = shapes.CALL.first(call) or call
    arguments = shapes.ARGUMENTS.first(call)
    return ToolCall(
        dig(call, "name"), arguments.strip() if isinstance(arguments, str) else arguments
    )

"""The calls that a certificate holds for, and the state that the heads are given of each."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel

from bench import chat
from bench.cascade.reasons import Reason
from bench.cascade.sentences import KnownSentences, sentences_in
from bench.cascade.template import Template, mask_dates
from bench.chat.calls import UNSUPPORTED, ChatCall, hash_turns
from bench.chat.state import count_retries
from bench.core.hashing import hash_json
from bench.core.questions import Content
from bench.schema import Schema

_MAX_CHOICE_WORDS = 8
"""The start of a long choice identifies it, and all of it would outweigh the message."""


class Reading(NamedTuple):
    """A call as the heads see it."""

    state: Content
    choices: list[tuple[int, str]]
    """For each slot that is a choice: its place, and the hash of its value."""
    sentences: set[str]


class Coverage(BaseModel):
    """The description of one kind of call, against which later calls are matched."""

    settings: dict[str, Any]
    """The model, schema, tools, and every other field that can change an answer."""
    system: Template
    example_turns: int
    examples: str
    """A hash of the turns that open every call."""
    message_start: str = ""
    message_end: str = ""
    """What the application puts around the user's message."""
    wording: KnownSentences = KnownSentences()
    has_conversations: bool

    @cached_property
    def settings_hash(self) -> str:
        return hash_json(self.settings)

    @property
    def has_whole_request(self) -> bool:
        """False if the log held only messages, so that a gateway can't recognise the calls."""
        return "model" in self.settings or "deployment" in self.settings

    @property
    def reads_the_prompt(self) -> bool:
        """Whether a part of the system prompt belongs to the state."""
        return any(slot.kind != "name" for slot in self.system.slots)

    def slot_values(self, call: ChatCall) -> list[str] | None:
        """Return what the call has in each slot, or None if its prompt is a different one."""
        examples, rest = call.turns[: self.example_turns], call.turns[self.example_turns :]
        if not rest or hash_turns(examples) != self.examples:
            return None
        if not self.has_conversations and is_conversation(rest):
            return None
        if self.message_start or self.message_end:
            message = mask_dates(last_message(rest))
            if not (message.startswith(self.message_start) and message.endswith(self.message_end)):
                return None
        values, required = self.system.match(call.system), self.wording.required
        if values is not None and required and not varying_sentences(values, rest) >= {*required}:
            return None
        return values

    def read(self, call: ChatCall, schema: Schema) -> Reading | Reason:
        """Return the state of a call that has these settings, or why the heads can't be asked."""
        if UNSUPPORTED in call.settings:
            return "field"
        if (values := self.slot_values(call)) is None:
            return "prompt"
        turns = call.turns[self.example_turns :]
        spoken = chat.spoken_turns(turns, schema)
        if not is_plain_text(turns) or not spoken or count_retries(spoken, schema):
            return "input"
        state, slots = chat.state_of(spoken, schema), self.system.slots
        if parts := list(self._parts_of_the_state(values)):
            state = {"prompt": "; ".join(parts), "message": state}
        places = [place for place, slot in enumerate(slots) if slot.kind == "choice"]
        choices = [(place, hash_json(values[place])) for place in places]
        return Reading(state, choices, varying_sentences(values, turns))

    def certified(self, call: ChatCall, schema: Schema) -> Reading | Reason:
        """Read a call as `read` does, but reject uncertified choices and new wording.

        New wording shows only over several calls, so give them in the order of time.
        """
        found = self.read(call, schema)
        if not isinstance(found, Reading):
            return found
        opening = hash(call.turns[self.example_turns].text)
        is_new = self.wording.record_and_check(found.sentences, opening)
        return "prompt" if is_new or not self.knows(found.choices) else found

    def knows(self, choices: Sequence[tuple[int, str]]) -> bool:
        return all(value in self.system.slots[place].choices for place, value in choices)

    def _parts_of_the_state(self, values: Sequence[str]) -> Iterator[str]:
        for slot, value in zip(self.system.slots, values, strict=True):
            if slot.kind != "name":
                yield value if slot.kind == "text" else " ".join(value.split()[:_MAX_CHOICE_WORDS])


def varying_sentences(slot_values: Sequence[str], turns: Sequence[chat.Turn]) -> set[str]:
    return sentences_in([*slot_values, last_message(turns)])


def is_plain_text(turns: Sequence[chat.Turn]) -> bool:
    """Return whether the turns are only text, and end with the user's message."""
    has_more = any(turn.has_media or turn.role == "unknown" for turn in turns)
    return bool(turns) and turns[-1].role == "user" and not has_more


def is_conversation(turns: Sequence[chat.Turn]) -> bool:
    """Return whether any turn comes before the user's last message."""
    return any(turn.role == "user" for turn in turns[1:])


def last_message(turns: Sequence[chat.Turn]) -> str:
    return next((turn.text for turn in reversed(turns) if turn.role == "user"), "")

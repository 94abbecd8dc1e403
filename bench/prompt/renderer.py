"""Rendering a request as token ids, which are the same for every engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from os.path import commonprefix
from string import ascii_lowercase, ascii_uppercase

from bench.arms.contract import Arm
from bench.core.errors import RequestRefusedError
from bench.core.questions import MAX_OPTIONS, Regex, Request
from bench.prompt.tokenizer import Tokenizer, load_tokenizer
from bench.prompt.wording import Message, Wording

OptionIds = tuple[tuple[int, ...], ...]

_NO_CHAT_FRAME_END = "\n\nAnswer:\n"


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]
    spellings: tuple[str, ...]
    """The text to generate for each of `question.options`."""
    option_ids: OptionIds
    """The usual tokens of each spelling, then the end-of-turn token."""


class Renderer:
    def __init__(self, arm: Arm) -> None:
        self.tokenizer = load_tokenizer(arm.model, arm.revision)
        long_codes = _two_letter_codes(self.tokenizer) if arm.answers == "letters" else ()
        self.wording = Wording(arm, long_codes)

    def render(self, request: Request) -> dict[str, Prompt]:
        """Return a prompt for each question, by id. Refuse one that is too long for the model."""
        messages = [
            self.wording.write(request.state, q, name) for name, q in request.questions.items()
        ]
        prompts = dict(zip(request.questions, self._prompts(messages), strict=True))
        for name, question in request.questions.items():
            if isinstance(question, Regex):
                self.check_length(len(prompts[name].ids) + question.max_tokens)
        return prompts

    def record(self, request: Request) -> Prompt:
        """Return the one prompt of the `json` and `record` methods."""
        return self.chat(self.wording.write_record(request))

    def chat(self, message: Message) -> Prompt:
        return self._prompts([message])[0]

    def check_length(self, tokens: int) -> None:
        limit = self.tokenizer.max_length
        if limit and tokens > limit:
            raise RequestRefusedError(
                f"the prompt is too long: with its answer it needs {tokens:,} tokens "
                f"or more, and the model takes {limit:,}"
            )

    def cap_tokens(self, prompt: Prompt, max_tokens: int) -> int:
        """Return `max_tokens`, or fewer if the model has no room for so many after the prompt."""
        limit = self.tokenizer.max_length
        return min(max_tokens, limit - len(prompt.ids)) if limit else max_tokens

    def _prompts(self, messages: Sequence[Message]) -> list[Prompt]:
        framed, spellings = zip(*map(self._frame, messages), strict=True)
        texts = ["".join(pieces) for pieces in framed]
        if self.tokenizer.is_surely_too_long(max(texts, key=len)):  # before the slow part
            self.check_length((self.tokenizer.max_length or 0) + 1)
        if any(self.tokenizer.has_control("".join(pieces[1::2])) for pieces in framed):
            encoded = [self._encode_apart(pieces) for pieces in framed]
        else:
            encoded = self._encode_sharing(texts)
        prompts = []
        for spelt, text, ids in zip(spellings, texts, encoded, strict=True):
            option_ids = _option_ids(self.tokenizer, spelt)
            self.check_length(len(ids) + max(map(len, option_ids), default=1))
            prompts.append(Prompt(text, ids, spelt, option_ids))
        return prompts

    def _frame(self, message: Message) -> tuple[list[str], tuple[str, ...]]:
        """Return a prompt's pieces, with the template's at even places, and its spellings."""
        roles, texts = zip(*message.turns, strict=True)
        if chat := self.tokenizer.chat:
            *between, end = chat.around(*roles)
        else:
            breaks = (_NO_CHAT_FRAME_END if role == "assistant" else "\n\n" for role in roles[1:])
            between = [self.tokenizer.start_of_text, *breaks]
            end = "\n\n" if message.prefix else _NO_CHAT_FRAME_END
        # Tokens carry the space before a word, so a last space belongs to what follows it.
        space = " " if end.endswith(" ") and message.spellings and not message.prefix else ""
        pieces = [piece for pair in zip(between, texts, strict=True) for piece in pair]
        spellings = tuple(space + spelling for spelling in message.spellings)
        return [*pieces, end.removesuffix(space), message.prefix], spellings

    def _encode_apart(self, pieces: list[str]) -> list[int]:
        encoders = (self.tokenizer.encode_trusted, self.tokenizer.encode_continuation)
        return [token for index, piece in enumerate(pieces) for token in encoders[index % 2](piece)]

    def _encode_sharing(self, texts: list[str]) -> list[list[int]]:
        """Tokenise the start that the texts share only once, cutting where a word ends."""
        encode = self.tokenizer.encode_trusted
        first = encode(texts[0])
        if len(texts) == 1:
            return [first]
        cut = len(commonprefix(texts).rpartition(" ")[0].rstrip())  # noqa: RUF071
        tail = encode(texts[0][cut:])
        if not texts[0].startswith(" ", cut) or first[-len(tail) :] != tail:
            return [first, *map(encode, texts[1:])]
        head = first[: -len(tail)]
        return [first, *(head + encode(text[cut:]) for text in texts[1:])]


@lru_cache(maxsize=1024)
def _option_ids(tokenizer: Tokenizer, spellings: tuple[str, ...]) -> OptionIds:
    ids = tuple((*tokenizer.encode_continuation(text), tokenizer.end_of_turn) for text in spellings)
    if len(set(ids)) < len(ids):
        raise RequestRefusedError("two options have the same tokens; use answers=letters")
    return ids


@lru_cache(maxsize=8)
def _two_letter_codes(tokenizer: Tokenizer) -> list[str]:
    """Return the two-letter codes that are one token both with and without a space."""
    pairs = (*product(ascii_uppercase, repeat=2), *product(ascii_uppercase, ascii_lowercase))
    encode = tokenizer.encode_continuation
    codes = map("".join, pairs)
    return [code for code in codes if len(encode(code) + encode(f" {code}")) == 2][:MAX_OPTIONS]

"""The other ways in which a model may start an option: `Calm`, ` calm` or `cal` for `calm`."""

from collections import defaultdict
from functools import cache, lru_cache

from bench.prompt import Tokenizer

from ..shared.scoring import OtherStarts


@lru_cache(maxsize=1024)
def other_starts(
    tokenizer: Tokenizer, spellings: tuple[str, ...], first_tokens: tuple[int, ...]
) -> OtherStarts:
    """Return the tokens that start only one option, or only those with one first token."""
    vocabulary = _tokens_by_text(tokenizer)
    started: defaultdict[str, list[int]] = defaultdict(list)
    sharing: defaultdict[int, list[int]] = defaultdict(list)
    longest = max(map(len, vocabulary))
    for option, (spelling, first_token) in enumerate(zip(spellings, first_tokens, strict=True)):
        sharing[first_token].append(option)
        text = _folded(spelling)[:longest]
        for length in range(1, len(text) + 1):
            started[text[:length]].append(option)
    return tuple(
        (token, tuple(options))
        for text, options in started.items()
        if len(options) == 1 or options == sharing[first_tokens[options[0]]]
        for token in vocabulary.get(text, ())
        if token not in sharing
    )


@cache
def _tokens_by_text(tokenizer: Tokenizer) -> dict[str, list[int]]:
    tokens = [[token] for token in range(tokenizer.raw.get_vocab_size())]
    by_text = defaultdict(list)
    for token, text in enumerate(tokenizer.raw.decode_batch(tokens, skip_special_tokens=True)):
        if "\N{REPLACEMENT CHARACTER}" not in text:  # it is only part of a character
            by_text[_folded(text)].append(token)
    return dict(by_text)


def _folded(text: str) -> str:
    return text.lstrip(" ").casefold()

"""Find the cases that repeat each other, in time that grows linearly with their number.

A *copy* has the same state, whatever its letter case, spacing, final punctuation or order of keys.
A *near-copy* is one message with other numbers, addresses or names filled in.
"""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product

import numpy as np
import regex
from numpy.typing import NDArray

from bench.core.hashing import hash_json, hash_state
from bench.core.questions import Case, Content

_Hashes = NDArray[np.uint64]

_FINAL_PUNCTUATION = regex.compile(r"(?r)[\p{Terminal_Punctuation}… ]+\Z")
_WORD = regex.compile(r"[a-z\d]+(?:[-_./][a-z\d]+)*|[^\s\p{P}a-z\d]+")
_ADDRESS = regex.compile(r"(?<!\S)(?=\S*?(?:@|://))\S+")
_DIGIT = regex.compile(r"\d")

_FIXED_WORDS_PER_SLOT_WORD = 7
_MAX_SLOT_WORDS = 2
_SLOT_REACH = 32
"""Slots are looked for within this many words of either end, so that a long text costs no more."""
_MAX_GREETING_WORDS, _MAX_SIGNATURE_WORDS = 4, 6
_MIN_BODY_WORDS = 8
_MIN_FILLERS = 3
"""People often write two sentences that differ by one word. Three suggest a template."""
_MIN_CASES_TO_DOUBT = 10
_MIN_LABEL_SHARE = 0.75

_FORWARD, _BACKWARD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_SHIFTS = np.array(
    [pow(int(_FORWARD), -words, 2**64) for words in range(_MAX_GREETING_WORDS + 1)], np.uint64
)
"""These move the hash of a run of words to the start of its text."""


def copy_key(state: Content) -> str:
    """Hash a state so that its copies hash alike."""
    return hash_json(_normalize(state))


def _normalize(value: object) -> object:
    if isinstance(value, str):
        text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
        return _FINAL_PUNCTUATION.sub("", text, count=1) or text
    if isinstance(value, dict):
        return {key: _normalize(value[key]) for key in sorted(value)}
    return list(map(_normalize, value)) if isinstance(value, list) else value


def evidence_units(cases: Sequence[Case]) -> list[str]:
    """Name each case's unit of evidence, which its copies and the cases of its group share."""
    keys = [copy_key(case.request.state) for case in cases]
    roots = connect(_ties(case, [key]) for case, key in zip(cases, keys, strict=True))
    return [keys[root] for root in roots]


def _ties(case: Case, keys: Iterable[str]) -> list[Hashable]:
    return [*keys, ("group", case.group)] if case.group else [*keys]


def connect(ties: Iterable[Iterable[Hashable]]) -> list[int]:
    """Group items by union-find on their keys. Return the index of each group's first item."""
    parents: list[int] = []
    holders: dict[Hashable, int] = {}

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    for index, item_ties in enumerate(ties):
        parents.append(index)
        for tie in item_ties:
            first, second = sorted((root(holders.setdefault(tie, index)), root(index)))
            parents[second] = first
    return [root(index) for index in range(len(parents))]


def near_copy_keys(states: Sequence[Content], labels: Sequence[Hashable]) -> list[list[str]]:
    """Return, for each state, the hashes that its copies and near-copies share.

    Where many near-copies have mixed `labels`, what differs between them decides the answer, as an
    amount may. They are then no copies. None stands for no label.
    """
    words = [_word_hashes(state) for state in states]
    texts = {hashes.tobytes(): hashes for hashes in words}
    slotted = {text: _slot_hashes(hashes) for text, hashes in texts.items()}
    slots, fillers = np.unique(np.concatenate([_NONE, *slotted.values()]), return_counts=True)
    templates = set(slots[fillers >= _MIN_FILLERS].tolist())
    by_text = {
        text: _hex([*_text_hash(texts[text]), *templates.intersection(hashes.tolist())])
        for text, hashes in slotted.items()
    }
    keys = [by_text[hashes.tobytes()] for hashes in words]
    template_keys = set(_hex(templates))
    keys = _without(keys, _with_mixed_labels(keys, labels, template_keys))
    keys = _without(keys, _in_long_chains(keys) & template_keys)
    return [
        [hash_state(state), copy_key(state), *state_keys]
        for state, state_keys in zip(states, keys, strict=True)
    ]


def count_families(states: Iterable[Content]) -> int:
    """Count the different messages among `states`, numbers and addresses apart."""
    return len({_word_hashes(state).tobytes() or copy_key(state) for state in states})


def near_copy_groups(cases: Sequence[Case], keys: Sequence[Sequence[str]]) -> list[int]:
    """Number the cases so that near-copies and groups share a number. See `near_copy_keys`."""
    return connect(map(_ties, cases, keys))


def is_near_copy(state: Content, known: Collection[str]) -> bool:
    """Return whether `state` repeats one of the states whose `near_copy_keys` are in `known`."""
    words = _word_hashes(state)
    near = _hex([*_text_hash(words), *_slot_hashes(words).tolist()])
    return any(key in known for key in (hash_state(state), copy_key(state), *near))


def _without(keys: Sequence[Sequence[str]], unwanted: set[str]) -> list[list[str]]:
    return [[key for key in state_keys if key not in unwanted] for state_keys in keys]


def _in_long_chains(keys: Sequence[Sequence[str]]) -> set[str]:
    """Find the keys that chain many templates together, whose far ends have nothing in common."""
    roots = connect(keys)
    sizes, uses = Counter(roots), Counter(key for state_keys in keys for key in state_keys)
    root_of = {
        key: root for state_keys, root in zip(keys, roots, strict=True) for key in state_keys
    }
    one_template = {root for key, root in root_of.items() if 2 * uses[key] >= sizes[root]}
    return {key for key, root in root_of.items() if root not in one_template}


def _with_mixed_labels(
    keys: Sequence[Sequence[str]], labels: Sequence[Hashable], templates: set[str]
) -> set[str]:
    """Find the keys whose states have mixed labels. Equal texts need more: it may be noise."""
    by_key: defaultdict[str, list[Hashable]] = defaultdict(list)
    for state_keys, label in zip(keys, labels, strict=True):
        for key in state_keys if label is not None else ():
            by_key[key].append(label)
    return {
        key
        for key, seen in by_key.items()
        if len(seen) >= (_MIN_FILLERS if key in templates else _MIN_CASES_TO_DOUBT)
        if max(Counter(seen).values()) < _MIN_LABEL_SHARE * len(seen)
    }


_NONE = np.zeros(0, np.uint64)


def _word_hashes(state: Content) -> _Hashes:
    """Hash each word of a state, leaving out addresses and whatever holds a digit."""
    text = " ".join(_strings(_normalize(state)))
    if "@" in text or "://" in text:
        text = _ADDRESS.sub("", text)
    return np.array(list(filter(None, map(_word_hash, _WORD.findall(text)))), np.uint64)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
    elif value is not None:
        yield str(value).lower()


@lru_cache(maxsize=2**16)
def _word_hash(word: str) -> int:
    if _DIGIT.search(word):
        return 0
    return int.from_bytes(_digest(word.encode(errors="replace")))


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()


def _text_hash(words: _Hashes) -> list[int]:
    """Hash a whole text. States with no word, such as bare numbers, get no hash to share."""
    return [int.from_bytes(_digest(words.astype("<u8").tobytes()))] if len(words) else []


def _slot_hashes(words: _Hashes) -> _Hashes:
    """Hash the text once for each short run of words that could be a slot, without that run.

    A slot is a word or two anywhere, or a greeting and a signature at the ends.
    """
    count = len(words)
    widest = min(_MAX_SLOT_WORDS, count // (_FIXED_WORDS_PER_SLOT_WORD + 1))
    if not widest:
        return _NONE
    before = _running_hashes(words, _FORWARD)
    after = _running_hashes(words[::-1], _BACKWARD)[::-1]
    by_width = [before[:-width] + after[width:] for width in range(1, widest + 1)]
    if count > 2 * _SLOT_REACH + widest:
        by_width = [np.r_[hashes[:_SLOT_REACH], hashes[-_SLOT_REACH:]] for hashes in by_width]
    starts, ends = _bodies(count)
    return np.concatenate([*by_width, (before[ends] - before[starts]) * _SHIFTS[starts]])


@lru_cache(maxsize=1024)
def _bodies(count: int) -> tuple[list[int], list[int]]:
    """List where a text's body may start and end, once a greeting and a signature are cut."""
    spans = [
        (start, count - cut)
        for start, cut in product(range(_MAX_GREETING_WORDS + 1), range(_MAX_SIGNATURE_WORDS + 1))
        if count - start - cut >= max(_MIN_BODY_WORDS, 0.6 * count)
    ]
    return [start for start, _ in spans], [end for _, end in spans]


def _running_hashes(words: _Hashes, base: np.uint64) -> _Hashes:
    """Return the polynomial hashes of the first 0, 1, 2, ... words."""
    running = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(words * np.cumprod(np.full(len(words), base)), out=running[1:])
    return running


def _hex(hashes: Iterable[int]) -> list[str]:
    return [f"{value:016x}" for value in hashes]

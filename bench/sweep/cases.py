"""States of an exact token count, with planted facts that the questions ask for.

The filler names no city, colour or animal.
"""

import random
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import product

from bench.core.errors import BenchError
from bench.core.questions import Case, Choice, Question, Request
from bench.sweep.points import Point

CountTokens = Callable[[str], int]

_PADDING = (" and", " a", ".", "a")


def build_cases(point: Point, count_tokens: CountTokens, seed: int) -> list[Case]:
    """Make a point's cases. They share their questions, so that grammars compile once."""
    # Each point has its own states, so that no server can answer one from an earlier point.
    draw = random.Random(f"{seed} {point}")
    cities, options, total = CITIES[: point.facts], MASCOTS[: point.options], point.case_count
    questions: dict[str, Question] = {
        city: Choice(instructions=f"What is the mascot of {city}?", criteria=dict.fromkeys(options))
        for city in cities[: point.questions]
    }
    mascots = {city: _even_draws(options, total, draw) for city in cities}
    depths = draw.sample([(index + 0.5) / total for index in range(total)], total)
    serials = draw.sample(range(100_000, 1_000_000), total)
    cases = []
    for index, (depth, serial) in enumerate(zip(depths, serials, strict=True)):
        facts = {
            f"The mascot of {city} is the {mascots[city][index]}.": (depth + rank / len(cities)) % 1
            for rank, city in enumerate(cities)
        }
        state = _state(f"{serial}.", facts, point.state_tokens, count_tokens, draw)
        cases.append(
            Case(
                id=f"{index + 1}-depth-{depth:.0%}",
                request=Request(state=state, questions=questions),
                gold={city: mascots[city][index] for city in questions},
            )
        )
    return cases


def _even_draws(options: Sequence[str], total: int, draw: random.Random) -> list[str]:
    """Draw every option equally often, so that a favourite answer scores no more than chance."""
    shuffled = draw.sample(options, len(options))
    return draw.sample([shuffled[index % len(options)] for index in range(total)], total)


def _state(
    opening: str, facts: dict[str, float], tokens: int, count: CountTokens, draw: random.Random
) -> str:
    """Write a state of exactly `tokens` tokens. `facts` gives each sentence its depth, 0 to 1."""
    words = " ".join(draw.choices(FILLER, k=tokens // 4 + 1)).split()

    def with_filler(length: int) -> str:
        return " ".join([opening, *_planted(words[:length], facts)])

    length = bisect_right(range(len(words) + 1), tokens, key=lambda n: count(with_filler(n))) - 1
    if length < 0:
        raise BenchError(
            f"A state of {tokens} tokens is too short for {len(facts)} planted "
            f"fact{('s' if len(facts) > 1 else '')}, which take about {count(with_filler(0))}. "
            "Ask for more state tokens."
        )
    return _padded(with_filler(length), tokens, count)


def _planted(words: Sequence[str], facts: dict[str, float]) -> list[str]:
    """Insert each fact at the break between sentences that is nearest to its depth."""
    breaks = [0, *(index + 1 for index, word in enumerate(words) if word.endswith("."))]
    planted = list(words)
    for fact, depth in sorted(facts.items(), key=lambda item: -item[1]):
        planted.insert(min(breaks, key=lambda index: abs(index - depth * len(words))), fact)
    return planted


def _padded(text: str, tokens: int, count: CountTokens) -> str:
    while (current := count(text)) < tokens:
        longer = [text + piece for piece in _PADDING if current < count(text + piece) <= tokens]
        if not longer:
            raise BenchError(f"This tokenizer can't make a state of exactly {tokens} tokens.")
        text = longer[0]
    return text


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


CITIES = _listed("""
    Lisbon, Oslo, Cairo, Tokyo, Lima, Dublin, Nairobi, Sydney, Boston, Madrid, Seoul, Delhi,
    Vienna, Havana, Athens, Toronto, Berlin, Manila, Warsaw, Denver, Prague, Lagos, Milan, Dubai,
    Paris, Hanoi, Quito, Zurich, Munich, Dallas, Naples, Osaka, London, Mumbai, Geneva, Seattle,
    Rome, Jakarta, Helsinki, Miami, Venice, Bangkok, Glasgow, Houston, Porto, Beijing, Hamburg,
    Atlanta, Tunis, Taipei, Brussels, Chicago, Riga, Accra, Budapest, Montreal, Perth, Ankara,
    Stockholm, Detroit, Dakar, Kyoto, Santiago, Auckland
""")

_COLOURS = _listed("""
    red, blue, green, yellow, black, white, purple, orange, pink, brown, grey, golden, silver,
    bronze, violet, crimson
""")
_ANIMALS = _listed("""
    fox, whale, frog, lion, bear, horse, owl, tiger, rabbit, eagle, wolf, shark, goat, snake, deer,
    turtle
""")
# In this order the first sixteen share no word. Later ones share a first word, as real labels do.
MASCOTS = [
    f"{colour} {_ANIMALS[(index + shift) % len(_ANIMALS)]}"
    for shift in range(len(_ANIMALS))
    for index, colour in enumerate(_COLOURS)
]

FILLER = [
    f"{who} {did} {what} {when}."
    for who, did, what, when in product(
        _listed("The committee, A clerk, The night shift, Our supplier, The auditor, A driver"),
        _listed("reviewed, moved, approved, mislaid, counted, signed for"),
        _listed("the invoices, two crates, the new schedule, some spare keys, the old ledgers"),
        _listed("on Monday, before noon, last week, without delay, after the meeting"),
    )
]

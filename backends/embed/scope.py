"""The questions that `embed` can't answer. It reads the options, and never the instructions."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from bench.core.questions import Choice, Question
from bench.fitting.features import plain_words

_NEGATIONS = {"no", "not", "non", "un", "without", "never"}
_GRADES = re.compile(
    r"(un|in|ir|dis)?(very|too|yes|no|not|non|true|false|maybe|none|null|known|other|clear|sure"
    r"|mentioned|applicable|specified|positive|negative|neutral|mixed|good|bad|low|lowest|medium"
    r"|normal|moderate|high|highest|urgent|critical|minor|major|severe|safe|pass|fail|valid"
    r"|relevant|correct|agree|entailment|contradiction|allow|deny|block|accept|reject|approve"
    r"|ja|nein|nee|oui|s[ií]|sim|não|да|нет|one|two|three|four|five|six|seven|eight|nine|ten)"
)


def declined(questions: Mapping[str, Question]) -> dict[str, str]:
    """Return the reason, by id, for each question of a request that `embed` can't answer."""
    choices = {name: asked for name, asked in questions.items() if isinstance(asked, Choice)}
    option_sets = {name: str(sorted(choice.criteria.items())) for name, choice in choices.items()}
    askers = Counter(option_sets.values())
    reasons = {}
    for name, question in questions.items():
        if not isinstance(question, Choice):
            reasons[name] = "it answers only choices"
        elif askers[option_sets[name]] > 1:
            reasons[name] = "another question has the same options"
        elif _names_no_topics(question.options, tuple(map(bool, question.criteria.values()))):
            reasons[name] = "its options are grades, opposites or bare codes, and name no topics"
    return reasons


@lru_cache(64)
def _names_no_topics(options: tuple[str, ...], are_described: tuple[bool, ...]) -> bool:
    """Return whether half of the options mean nothing without the question, like "B2"."""
    names = [set(plain_words(option).lower().split()) for option in options]
    stems = [{word.removesuffix("s") for word in words} for words in names]
    shared = set.intersection(*stems) if len(options) > 1 else set()
    empty = 0
    for words, is_described in zip(names, are_described, strict=True):
        telling = {word for word in words if word.removesuffix("s") not in shared}
        is_grade = bool(telling) and all(map(_GRADES.fullmatch, telling))
        is_opposite = bool(words & _NEGATIONS) and words - _NEGATIONS in names
        is_code = any(re.search(r"\d", word) for word in telling) or all(
            len(word) < 2 and word.isascii() for word in telling
        )
        empty += is_grade or is_opposite or (is_code and not is_described)
    return 2 * empty >= len(options) > 1

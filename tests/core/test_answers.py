import math

import pytest

from bench.core.answers import (
    checked_answers,
    from_option,
    from_probabilities,
    picked,
    probabilities_of,
)
from bench.core.errors import CaseError
from bench.core.hashing import hash_json, hash_token_ids
from bench.core.questions import Choice, Noul, Regex, Request, Score

CHOICE = Choice(criteria={"a": None, "b": None, "c": None})
SCORE = Score(criteria=["low", "middle", "high"])


@pytest.mark.parametrize(
    ("question", "probabilities", "confidence"),
    [
        (CHOICE, [0.8, 0.1, 0.1], 0.7),
        (Choice(criteria={"only": None}), [1], 1),
        (SCORE, [0.1, 0.7, 0.2], 0.55),
        (SCORE, [0, 0.95, 0.05], 0.925),
        (SCORE, [0.5, 0, 0.5], 0),
    ],
)
def test_confidence(question, probabilities, confidence):
    assert from_probabilities(question, probabilities)["confidence"] == pytest.approx(confidence)


def test_a_score_is_the_expected_level_but_picks_the_likeliest():
    answer = from_probabilities(SCORE, [0.45, 0.15, 0.4])
    assert answer["score"] == pytest.approx(0.95)
    assert picked(answer) == "0"


@pytest.mark.parametrize("probabilities", [[0, 0], [math.nan, 1], [math.inf, 1], [-0.1, 1.1]])
def test_invalid_probabilities_are_an_error(probabilities):
    with pytest.raises(CaseError):
        from_probabilities(Noul(), probabilities)


@pytest.mark.parametrize(
    ("question", "option"), [(CHOICE, "b"), (Noul(), "false"), (Noul(), "true"), (SCORE, "2")]
)
def test_a_generated_answer_has_no_probabilities(question, option):
    answer = from_option(question, option)
    assert picked(answer) == option
    assert probabilities_of(answer) is None


@pytest.mark.parametrize(("question", "text"), [(CHOICE, "A"), (Regex(pattern="[0-9]"), "12")])
def test_generated_text_is_checked(question, text):
    with pytest.raises(CaseError, match="invalid output"):
        from_option(question, text)


def test_stored_hashes_keep_their_definition():
    assert hash_token_ids([[1, 2], [3]]) == "da72f95aa502d5fd"
    assert hash_json({"b": "é", "a": [1]}) == "7134a179e98760dd"


@pytest.mark.parametrize(
    "thresholds", [{"a": 0.5}, {"a": 0, "b": 1}, {"a": "x", "b": 0.5}, 0.3, {"a": 0.2, "b": 0.8}]
)
def test_thresholds_must_be_sound_and_agree_with_the_choice(thresholds):
    request = Request(state="", questions={"q": Choice(criteria=dict.fromkeys("ab"))})
    answer = {"type": "choice", "choice": "b", "probabilities": {"a": 0.7, "b": 0.3}}
    sound = checked_answers(request, {"q": answer | {"x_thresholds": {"a": 0.8, "b": 0.2}}})
    assert (picked(sound["q"]), sound["q"]["confidence"]) == ("b", 0)
    with pytest.raises(CaseError, match="thresholds"):
        checked_answers(request, {"q": answer | {"x_thresholds": thresholds}})

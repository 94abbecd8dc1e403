import pytest

from bench.analysis.compare.causes import Cause
from bench.report.explain import _MEANINGS


@pytest.mark.parametrize("cause", Cause)
def test_every_cause_has_a_sentence_for_the_reader(cause):
    assert _MEANINGS[cause].endswith(".")

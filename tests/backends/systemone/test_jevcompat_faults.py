"""Every way in which `jevcompat mock` breaks the protocol gives the right answer or a failure."""

import pytest
from stub_server import opened
from ticket_request import STATE, TICKET

from bench.core.answers import probabilities_of
from bench.core.errors import BenchError
from bench.core.questions import Choice, Request

pytestmark = pytest.mark.engines

# Names that change under lower-casing and under Unicode normalisation.
CITY = Choice(instructions="Where?", criteria={"Zürich": None, "São Paulo": None, "Oslo": None})
ASKED = Request(state=STATE, questions={**TICKET.questions, "city": CITY})

CAUSES = {
    "boolean-type": "is not of the type 'noul'",
    "choice-key-case": "not one of the options",
    "choice-second": "not its likeliest option",
    "choice-sum": "sum to 1.",
    "first-question-only": "is missing",
    "nfd-keys": "exactly the question's options",
    "no-null-description": "HTTP 422",
    "noul-range": "from 0 to 1",
    "reject-jev-latest": "Check url= and served_model=",
    "score-keys-1-based": "exactly the question's options",
    "score-sum": "sum to 0.8",
    "wrong-route": "Check url=",
    "xssi-200": "not JSON",
}


def test_each_fault():
    from jevcompat import mock

    causes = {}
    for fault in mock.FAULTS:
        config = mock.MockConfig(faults=frozenset([fault]))
        # These change what the mock's model believes, and leave its replies in order.
        model = config if fault.endswith("-leaks") else mock.MockConfig()
        truth = mock.respond(model, ASKED.to_wire())["answers"]
        with mock.Running(config) as server, opened(f"systemone,url={server.url}") as backend:
            try:
                answers = backend.answer(ASKED).answers
            except BenchError as error:
                causes[fault] = str(error)
                continue
        for name, answer in answers.items():
            assert probabilities_of(answer) == pytest.approx(probabilities_of(truth[name])), fault

    assert causes.keys() == CAUSES.keys()
    assert {fault: causes[fault] for fault in CAUSES if CAUSES[fault] not in causes[fault]} == {}

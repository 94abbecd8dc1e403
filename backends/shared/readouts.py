"""What every readout does alike, whichever engine gives it the log-probabilities."""

from numpy.typing import ArrayLike

from bench.backend import Evidence
from bench.errors import RequestRefusedError
from bench.prompt import Prompt
from bench.questions import Closed, Regex, Request

from .scoring import RULES, OtherStarts, option_tree


def closed_questions(request: Request) -> dict[str, Closed]:
    closed = {}
    for name, question in request.questions.items():
        if isinstance(question, Regex):
            raise RequestRefusedError(f"question {name!r}: a readout can't answer a regex question")
        closed[name] = question
    return closed


def evidence(
    question: Closed, prompt: Prompt, logprobs: ArrayLike, other_starts: OtherStarts | None = None
) -> Evidence:
    """`logprobs` were read after every token of every option."""
    tree, options = option_tree(prompt.option_ids, True, other_starts or ()), question.options
    return Evidence(
        option_ids=dict(zip(options, (list(ids[:-1]) for ids in prompt.option_ids), strict=True)),
        probabilities={
            rule: dict(zip(options, tree.probabilities(rule, logprobs), strict=True))
            for rule in RULES
            if rule != "spellings" or other_starts is not None
        },
        option_mass=tree.option_mass(logprobs),
    )

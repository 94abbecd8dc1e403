"""The options that `compare`, `explain` and `report` share."""

from typing import Annotated

from typer import Argument, Option

from bench.cli.amounts import parse_points
from bench.errors import BenchError

DEFAULT_BUDGET = "1%"

Runs = Annotated[
    list[str] | None,
    Argument(metavar="RUN", help="Runs, groups or labels. Default: the newest group."),
]
Baseline = Annotated[
    str | None,
    Option("--baseline", metavar="LABEL", help="The arm in use, which the others are set against."),
]
MaxAccuracyDrop = Annotated[
    str | None,
    Option(
        "--max-accuracy-drop",
        metavar="POINTS",
        help='Answer "may I switch from the baseline?", if this much accuracy may be lost.',
    ),
]
DisagreementBudget = Annotated[
    str,
    Option(
        "--disagreement-budget",
        metavar="N%",
        help="For the fallback threshold: the disagreement allowed where a readout answers alone.",
    ),
]


def accuracy_drop(points: str | None, baseline: str | None) -> float | None:
    drop = parse_points("--max-accuracy-drop", points)
    if drop is not None and baseline is None:
        raise BenchError(
            "--max-accuracy-drop needs --baseline LABEL, the arm that you would leave."
        )
    return None if drop is None else drop / 100

"""`bench fit --certify`."""

import json
from collections.abc import Sequence
from pathlib import Path

import typer

from bench.report.certification import certification_document, certification_figures
from bench.report.terminal import print_document
from bench.settings.budgets import parse_percentage
from bench.settings.model import FitSettings
from bench.workflows.certify import certify_heads

_NOT_CERTIFIED = 3
"""As for a check that is inconclusive."""


def fit_certified(
    settings: FitSettings,
    output: Path,
    budget: str,
    sheets: Sequence[str],
    hold_out: float,
    *,
    as_json: bool,
) -> None:
    found = certify_heads(settings, output, parse_percentage("--certify", budget), sheets, hold_out)
    if as_json:
        print(json.dumps(certification_figures(found), indent=2))
    else:
        print_document(certification_document(found))
    if not found.in_force:
        raise typer.Exit(_NOT_CERTIFIED)

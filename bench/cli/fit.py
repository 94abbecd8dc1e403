"""`bench fit`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from bench.cli import options
from bench.cli.messages import output_result, show
from bench.settings.budgets import parse_budget, parse_percentage
from bench.settings.model import DEFAULT_RESULTS, FIT_SETTINGS, FeatureKind, FitSettings, Settings

_NOT_CERTIFIED = 3
"""The same exit status as a check that is inconclusive."""

_Output = Annotated[Path, Option(metavar="DIR", help="The folder to write the heads in.")]
_Labels = Annotated[
    list[str] | None,
    Option(
        metavar="RUN|SHEET",
        help="Learn from a filled-in label sheet, or from a stored run's answers. Repeatable.",
    ),
]
_HoldOut = Annotated[
    str | None,
    Option(metavar="N%", help="Keep this share of the cases back, to test on with `bench run`."),
]
_Certify = Annotated[
    str | None,
    Option(
        metavar="BUDGET",
        help="Learn from a log's earlier calls, and prove on the later ones that at most this "
        "share of answers would change, such as 2%. The gateway uses only certified heads.",
    ),
]
_Features = Annotated[
    FeatureKind | None,
    Option(
        metavar="KIND",
        help="tfidf, embed (sentence encoders), layers (of a language model) or auto (all). "
        "Default: auto, or layers with --model.",
    ),
]
_Encoder = Annotated[
    str | None,
    Option(metavar="ID|DIR", help="A sentence-transformers model, in place of the default."),
]
_Finetune = Annotated[bool, Option("--finetune", help="Train the encoder too. It takes minutes.")]


@options.with_settings(*FIT_SETTINGS)
def fit(
    context: Context,
    settings: Settings,
    output: _Output = Path("fitted"),
    labels: _Labels = None,
    hold_out: _HoldOut = None,
    certify: _Certify = None,
    features: _Features = None,
    encoder: _Encoder = None,
    finetune: _Finetune = False,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Train a small classifier, called a head, for each question.

    It learns from labelled cases, label sheets, a log of calls or a stored run.
    To use the heads, give another command --backend decision,fitted=DIR.
    """
    from bench.fitting.folder import heads_spec
    from bench.report.certification import certification_document, certification_figures
    from bench.report.fit import fit_document
    from bench.results.store import Results
    from bench.workflows.certify import certify_heads
    from bench.workflows.fit import fit_heads

    if options.source_of(context, "task") == "DEFAULT":
        settings = settings.changed(task="")
    share = parse_percentage("--hold-out", hold_out or 0, below=1)
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    fitting = FitSettings.of(**given, features=features, encoder=encoder, finetune=finetune)
    if (budget := parse_budget(certify, "--certify")) is not None:
        certified = certify_heads(fitting, output, budget, labels or (), share)
        output_result(as_json, certification_figures, certification_document, certified)
        raise Exit(0 if certified.in_force else _NOT_CERTIFIED)
    found = fit_heads(fitting, output, Results(results), labels=labels or (), hold_out=share)
    output_result(as_json, lambda fit: {"output": str(output), **asdict(fit)}, fit_document, found)
    arm = shlex.quote(heads_spec(output))
    if not found.cases or (found.unlabelled_cases and not share):
        show(f"Saved in {output}. For its answers, give `bench ask` a --task and --backend {arm}")
        return
    cases = f"the {found.held_out:,} cases held out" if share else "other cases"
    task = "the same --task" if share else "their --task"
    task += ", the same --questions" if settings.questions else ""
    show(f"Saved in {output}. To test it on {cases}, give `bench run` {task} and --backend {arm}")

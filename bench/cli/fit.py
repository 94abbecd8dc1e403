"""`bench fit`."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from bench.cli import options
from bench.cli.messages import show
from bench.settings.model import DEFAULT_RESULTS, FIT_SETTINGS, FeatureKind, FitSettings, Settings

_Output = Annotated[Path, Option(metavar="DIR", help="The folder to write the heads in.")]
_Labels = Annotated[
    list[str] | None,
    Option(
        metavar="RUN|SHEET",
        help="A stored arm's answers in place of gold, or a filled-in label sheet. Repeatable.",
    ),
]
_HoldOut = Annotated[
    str | None, Option(metavar="N%", help="Keep this share of the cases back, for `bench run`.")
]
_Certify = Annotated[
    str | None,
    Option(
        metavar="BUDGET",
        help="Learn from a log's earlier calls, and prove on the later ones that at most this "
        "share of answers would change, such as 2%. `bench serve --fitted` needs it.",
    ),
]
_Features = Annotated[
    FeatureKind | None,
    Option(
        metavar="KIND",
        help="auto races tfidf, embed and layers. Default: auto, or layers with --model.",
    ),
]
_Encoder = Annotated[
    str | None, Option(metavar="ID|DIR", help="A sentence-transformers model, in place of ours.")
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
    """Learn a small head for each question, from gold, label sheets, a log or a stored run.

    Unlabelled cases help too. It keeps the fastest features that are about the best.
    The arm is decision,fitted=DIR.
    """
    from bench.fitting.folder import heads_spec
    from bench.report.fit import fit_document
    from bench.report.terminal import print_document
    from bench.results.store import Results
    from bench.settings.budgets import parse_hold_out
    from bench.workflows.fit import fit_heads

    source = context.get_parameter_source("task")
    if source and source.name == "DEFAULT":
        settings = settings.changed(task="")
    share = parse_hold_out(hold_out)
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    fitting = FitSettings.of(**given, features=features, encoder=encoder, finetune=finetune)
    if certify is not None:
        from bench.cli.certify import fit_certified

        fit_certified(fitting, output, certify, labels or (), share, as_json=as_json)
        return
    found = fit_heads(fitting, output, Results(results), labels=labels or (), hold_out=share)
    if as_json:
        print(json.dumps({"output": str(output), **asdict(found)}, indent=2))
    else:
        print_document(fit_document(found))
    arm = shlex.quote(heads_spec(output))
    if not found.cases or (found.unlabelled_cases and not share):
        show(f"Saved in {output}. For its answers, give `bench ask` a --task and --backend {arm}")
        return
    cases = f"the {found.held_out:,} cases held out" if share else "other cases"
    task = "the same --task" if share else "their --task"
    show(f"Saved in {output}. To test it on {cases}, give `bench run` {task} and --backend {arm}")

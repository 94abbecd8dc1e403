"""`bench run`: what it prints, and its exit status."""

import json
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bench.cli import options
from bench.settings.model import DEFAULT_RESULTS, Settings

if TYPE_CHECKING:
    from bench.results.store import Results
    from bench.workflows.run import Measurement

log = logging.getLogger(__name__)

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

Resume = Annotated[
    str | None, typer.Option(metavar="RUN|last", help="Finish a run that was stopped or killed.")
]
Transcript = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Append prompts and raw outputs to this file.")
]
NoEvidence = Annotated[
    bool,
    typer.Option("--no-evidence", help="Save time by not gathering what `bench explain` needs."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would be sent where, and send nothing.")
]


@options.with_settings(*options.ARMS, *options.TASK, *options.LOAD)
def run(
    context: typer.Context,
    settings: Settings,
    results: options.ResultsFile = DEFAULT_RESULTS,
    resume: Resume = None,
    transcript: Transcript = None,
    no_evidence: NoEvidence = False,
    dry_run: DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Put the same cases through each arm, in turns, and record every answer and its latency.

    With no --backend, it compares decision with guidance.
    """
    from bench.arms.parsing import label_of
    from bench.results.starts import note_start
    from bench.results.store import Results
    from bench.runner.plan import preview, resumed_settings
    from bench.workflows.preparing import task_and_arms
    from bench.workflows.run import compare_arms, plan_run

    store = Results(results)
    stored = store.group_headers(resume) if resume else []
    if stored:
        settings = resumed_settings(stored[0], options.typed_settings(context, settings))
    elif not dry_run:
        note_start(store, map(label_of, settings.backend))
    task, arms = task_and_arms(settings)
    if dry_run:
        _print_preview(preview(plan_run(task, arms, given=settings)), as_json=as_json)
        return
    with stop_on_sigterm():
        measurement = compare_arms(
            task,
            arms,
            store,
            settings,
            transcript=transcript,
            evidence=not no_evidence,
            resume=stored,
        )
    _finish(measurement, store, as_json=as_json)


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that a cancelled CI job ends cleanly."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _finish(measurement: "Measurement", results: "Results", *, as_json: bool) -> None:
    from bench.report.advice import Commands, advised
    from bench.report.closing import closing_document
    from bench.report.terminal import print_document

    group = measurement.summaries[0].group
    if as_json:
        rows = {
            "latency": [row.model_dump(mode="json") for row in measurement.summaries],
            "agreement": [row.model_dump(mode="json") for row in measurement.agreements],
        }
        print(json.dumps({"group": group, "results": str(results.path), **rows}, indent=2))
    else:
        print_document(closing_document(measurement.runs, measurement.stored))
    commands = Commands.of(results)
    if not all(row.complete for row in measurement.summaries):
        resume = commands.resume(measurement.summaries[0].run)
        log.info("%s", advised("Stopped early.", "To finish:", resume))
    else:
        log.info("Saved in %s. Next: %s", results.path, commands.line("compare", group))
    if measurement.interrupted or measurement.failed:
        raise typer.Exit(INTERRUPTED if measurement.interrupted else 1)


def _print_preview(previews: list[dict[str, Any]], *, as_json: bool) -> None:
    from bench.report.text import printable

    if as_json:
        print(json.dumps({"arms": previews}, indent=2))
        return
    for arm in previews:
        cases = f"{arm['cases']:,} cases and {arm['warm_up_cases']:,} to warm up"
        local = ", with no HTTP request from bench" if arm["requests"] is None else ""
        print(printable(f"{arm['label']}: {cases}{local}."))
        for url, count in (arm["requests"] or {}).items():
            print(printable(f"  {count:,} requests to {url}"))
        if arm["example"]:
            print("  The first case sends:")
            for key, value in arm["example"].items():
                print(printable(f"    {key}: {json.dumps(value, ensure_ascii=False)}"))
    log.info("Nothing was sent. A run adds a few checks at the start, and any retries.")

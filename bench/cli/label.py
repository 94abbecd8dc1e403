"""`bench label`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from bench.cli import options
from bench.cli.messages import show
from bench.core.errors import BenchError
from bench.settings.model import Settings


@options.with_settings(*options.TASK, without=["limit", "shuffle_options"])
def label(
    context: Context,
    settings: Settings,
    output: Annotated[Path, Option(metavar="FILE", help="The sheet to write.")] = Path("sheet.csv"),
    count: Annotated[int, Option(metavar="N", min=1, help="How many cases to draw.")] = 100,
    fitted: Annotated[
        Path | None, Option(metavar="DIR", help="Choose cases that these heads are unsure of.")
    ] = None,
) -> None:
    """Write a sheet of cases for a person to label, which `bench fit --labels` reads.

    To skip the cases of an earlier sheet, add that sheet as another --task.
    """
    from bench.report.text import counted
    from bench.workflows.label import write_label_sheet

    if options.source_of(context, "task") == "DEFAULT":
        raise BenchError("Give --task: a file of messages to label.")
    cases = counted(write_label_sheet(settings, output, count, fitted), "case")
    drawn = "that the heads are unsure of" if fitted else "drawn at random"
    show(
        f"Wrote {cases} {drawn} to {output}. Fill in the column named after each question, from "
        "the top, and leave a cell empty where no option fits. "
        "Then run `bench fit` on the same --task, with one --labels for each of your sheets."
    )

"""Make the table of docs/unlabelled.md: accuracy from a pool and a few sheets of labels.

A training task loses its gold, which then fills in the sheets. Run it with a task's name, and
optionally the seeds: `python scripts/unlabelled.py banking77 0 1 2`.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from harness import print_row

import bench
from bench.core.questions import Case
from bench.report.text import percent
from bench.settings.model import Settings, TaskSettings
from bench.tasks import load_task
from bench.workflows.label import write_label_sheet

STEPS = {"no labels": 0, "100 random": 100, "and 200 chosen": 200, "and 200 more": 200}


def fill_in(sheet: Path, cases: dict[str, Case]) -> None:
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | cases[row["case id"]].gold_options for row in csv.DictReader(file)]
    with sheet.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)


def fits(cases: list[Case], seed: int, folder: Path) -> Iterator[bench.Fit]:
    """Fit after each step, with the default settings."""
    messages, heads, sheets = folder / "messages.jsonl", folder / "heads", list[Path]()
    lines = (case.model_copy(update={"gold": {}}).to_line() for case in cases)
    messages.write_text("\n".join(lines), "utf-8")
    for count in STEPS.values():
        if count:
            sheet = folder / f"sheet-{len(sheets)}.csv"
            settings = Settings.of(task=messages, seed=seed)
            write_label_sheet(settings, sheet, count, heads if sheets else None)
            fill_in(sheet, {case.id: case for case in cases})
            sheets.append(sheet)
        yield bench.fit(messages, labels=sheets, seed=seed, output=heads)


def accuracy(fit: bench.Fit, cases: list[Case]) -> float:
    with bench.load(fit.backend) as heads:
        return fmean(
            heads.ask(case.request.state)["answers"][name]["choice"] == gold
            for case in cases
            for name, gold in case.gold.items()
        )


def main(task: str, *seeds: str) -> None:
    pool, test = (load_task(TaskSettings(task=name)).cases for name in (f"{task}-train", task))
    by_seed = []
    print_row("seed", *STEPS)
    for seed in map(int, seeds or "012"):
        with TemporaryDirectory() as folder:
            by_seed.append([accuracy(fit, test) for fit in fits(pool, seed, Path(folder))])
        print_row(seed, *(percent(share, 1) for share in by_seed[-1]))
    print_row("mean", *(percent(fmean(shares), 1) for shares in zip(*by_seed, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:] or ["banking77"])

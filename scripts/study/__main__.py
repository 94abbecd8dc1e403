"""Measure the study's steps that are not done, publish them all, and refresh the docs."""

import argparse
import shutil
from pathlib import Path

from bench.errors import BenchError
from study.chart import CHART, speed_chart
from study.findings import PUBLISHED
from study.measuring import measure
from study.pages import PAGES, refreshed
from study.publishing import publish
from study.steps import STEPS

# Apart from the published rows, which stay whole until every step has new ones.
UNDER_WAY = Path("results/study-under-way")


def main() -> None:
    parser = argparse.ArgumentParser(prog="study", description=__doc__)
    parser.add_argument("--docs-only", action="store_true", help="use the published rows")
    if not parser.parse_args().docs_only:
        for number, step in enumerate(STEPS, start=1):
            print(f"\nStep {number} of {len(STEPS)}: {step.name}", flush=True)
            measure(step, UNDER_WAY / step.name)
        shutil.rmtree(PUBLISHED, ignore_errors=True)
        for step in STEPS:
            publish(step, UNDER_WAY / step.name, PUBLISHED / step.name)
        shutil.rmtree(UNDER_WAY)
    for page in PAGES:
        page.write_text(refreshed(page), "utf-8")
    CHART.write_text(speed_chart(), "utf-8")
    print("The tables and the chart are up to date. Check that the text around them still holds.")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        raise SystemExit("Stopped. `make study` goes on from here.") from None

"""Copies what the tables need of a measured step, with no state and no local path."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter

from bench.analysis.sweep.capacity import RateSweep, summarise_rates
from bench.core.answers import Answer, picked
from bench.results.jsonl import read_rows
from bench.results.rows import CaseRow, LatencyRow, Row, RunRow
from bench.sweep.measuring import stored_sweep
from study.measuring import USAGE, results_in
from study.steps import Step

CAPACITY = "capacity.json"
RATE_SWEEP = TypeAdapter(RateSweep)


def publish(step: Step, measured: Path, published: Path) -> None:
    source = results_in(measured)
    shutil.rmtree(published, ignore_errors=True)
    published.mkdir(parents=True)
    shutil.copy(measured / USAGE, published)
    if step.slo:  # its probes stand for tens of thousands of rows
        sweep = summarise_rates(stored_sweep(source, "last"))
        (published / CAPACITY).write_bytes(RATE_SWEEP.dump_json(sweep, indent=1))
        return
    here = json.dumps(f"{Path.cwd()}/", ensure_ascii=False).removesuffix('"')
    runs = source.runs_folder.glob("*.jsonl") if step.keeps_cases else ()
    for file in (source.path, *runs):
        copy = published / file.relative_to(measured)
        copy.parent.mkdir(exist_ok=True)
        rows = read_rows(file, sent=False)
        lines = [_line(row) for row in rows if isinstance(row, RunRow | LatencyRow | CaseRow)]
        copy.write_text("".join(lines).replace(here, '"'), "utf-8")


def _line(row: Row) -> str:
    if not isinstance(row, CaseRow):
        return f"{row.model_dump_json()}\n"
    answers = {name: _pick_alone(answer) for name, answer in row.answers.items()}
    unused = dict.fromkeys(["generated_ids", "wait_ms", "first_token_ms", "cache_hit"])
    slim = row.model_copy(update={"answers": answers, **unused})
    return f"{slim.model_dump_json(exclude_none=True)}\n"


def _pick_alone(answer: Answer) -> Mapping[str, object]:
    """An answer without its probabilities, which would be most of the bytes."""
    kind, option = answer["type"], picked(answer)
    if kind == "noul":
        return {"type": kind, kind: int(option == "true")}
    return {"type": kind, kind: int(option) if kind == "score" else option}

"""Race `decision` against its opponents on the CPU, and against the machine's arithmetic floor."""

import argparse
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from harness import print_row
from speed_arms import MATRIX_FLOPS

from bench.analysis.blocks import block_seconds, speedup
from bench.analysis.matching import shared_cases
from bench.arms import join_spec, parse_arms
from bench.backend import Arm
from bench.comparison import compare_arms
from bench.prompt import Renderer
from bench.report.text import number, percent, ratio_range, times
from bench.results.rows import Run
from bench.results.store import Results
from bench.tasks import Task, TaskSource, load_task
from bench_backends.decision.reader import Query, common_length
from bench_backends.decision.token_tree import TokenTree
from bench_backends.shared.scoring import option_tree
from bench_backends.shared.weights import load_weights

POINTS = {  # task, parallelism and cases; an interval needs six blocks
    "snips": ("snips", 1, 30),
    "snips-8": ("snips", 8, 192),
    "banking77": ("banking77", 1, 20),
    "nlupp": ("nlupp", 1, 6),
    "contractnli": ("contractnli", 1, 6),
}
OPPONENTS = ("guidance", "outlines", "llamacpp", "pipeline")
_ARMS_FILE = Path(__file__).with_name("speed_arms.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--gguf", required=True, help="the same weights, at f16")
    parser.add_argument("--points", nargs="+", choices=POINTS, default=list(POINTS))
    parser.add_argument("--opponents", nargs="+", choices=OPPONENTS, default=OPPONENTS)
    parser.add_argument("--results", type=Path, default=Path("results/speed/results.jsonl"))
    flags = parser.parse_args()

    specs = {
        "llamacpp": join_spec("llamacpp", {"gguf": flags.gguf}),
        "pipeline": _python_arm("decision_pipeline", label="pipeline", model=flags.model),
    }
    lineup = [
        "decision",
        *(specs.get(name, name) for name in flags.opponents),
        _python_arm("multiply", label="matrix"),
    ]
    columns = ["task", "parallel", "ms a case", *flags.opponents, "share of the floor", "GFLOP/s"]
    print_row(*columns)
    print_row(*["---"] * len(columns))
    for point in flags.points:
        name, parallel, cases = POINTS[point]
        source = TaskSource(task=name, limit=cases)
        task = load_task(source)
        arms = parse_arms(
            lineup, model=flags.model, device="cpu", parallel=parallel, order=task.order
        )
        measurement = compare_arms(task, arms, Results(flags.results), source=source)
        if measurement.failed or measurement.interrupted:
            raise SystemExit(f"{point} did not finish cleanly: see {flags.results}")
        ours, *opponents, matrix = measurement.runs
        seconds, rate = sum(block_seconds(ours).values()), _matrix_rate(matrix)
        ratios = [speedup(ours, other, shared_cases(ours, other)) for other in opponents]
        print_row(
            f"`{name}`",
            str(parallel),
            number(1000 * seconds / len(ours.cases)),
            *(f"{times(each.ratio)} ({ratio_range(each.interval)})" for each in ratios),
            percent(floor_flops(task, arms[0]) / rate / seconds),
            number(rate / 1e9),
        )


def floor_flops(task: Task, arm: Arm) -> float:
    """The layers' and attention's arithmetic for the tokens that no earlier case could supply."""
    renderer, model = Renderer.for_arm(arm), load_weights(arm).model
    jobs = [
        [Query(np.array(p.ids), option_tree(p.option_ids)) for p in renderer.render(r).values()]
        for r in (case.request for case in task.cases)
    ]
    shared = min(common_length(jobs[0][0].ids, query.ids) for job in jobs for query in job)
    positions = np.concatenate([TokenTree([job], None).positions for job in jobs])
    fresh = positions[positions >= shared]
    config: Any = model.config
    weights = sum(tensor.numel() for tensor in model.model.layers.parameters() if tensor.ndim == 2)
    per_key = 4 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    return float(2 * weights * len(fresh) + per_key * (fresh + 1).sum())


def _matrix_rate(run: Run) -> float:
    service_ms = median(case.latency_ms - (case.wait_ms or 0) for case in run.cases)
    return float(MATRIX_FLOPS / service_ms * 1000)


def _python_arm(function: str, **keys: str) -> str:
    return join_spec("python", {"target": f"{_ARMS_FILE}:{function}", **keys})


if __name__ == "__main__":
    main()

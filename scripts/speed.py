"""Race `decision` against its opponents on the CPU, and against the ceiling of its arithmetic."""

import argparse
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from harness import print_row
from speed_arms import MATRIX_FLOPS
from transformers import AutoConfig, AutoModel

from bench.analysis.matching import answer_pairs, shared_cases
from bench.analysis.speed import block_seconds, speedup
from bench.arms.contract import Arm
from bench.arms.spec import ArmSpec
from bench.prompt import Renderer
from bench.report.text import number, percent, ratio_range, times
from bench.results.rows import Run
from bench.results.store import Results
from bench.settings.model import Settings
from bench.tasks import Task
from bench.workflows.preparing import task_and_arms
from bench.workflows.run import compare_arms
from bench_backends.decision.model_runner import Query, common_length
from bench_backends.decision.token_tree import TokenTree
from bench_backends.shared.scoring import option_tree

POINTS = {  # task, parallelism and cases; an interval needs six blocks
    "snips": ("snips", 1, 30),
    "snips-8": ("snips", 8, 192),
    "banking77": ("banking77", 1, 60),
    "cebab": ("cebab", 1, 12),
    "nlupp": ("nlupp", 1, 6),
    "contractnli": ("contractnli", 1, 6),
}
OPPONENTS = ("guidance", "outlines", "llamacpp", "pipeline", "guidance-f16", "guidance-q8_0")
_ARMS_FILE = Path(__file__).with_name("speed_arms.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--gguf", required=True, help="the same weights, at f16")
    parser.add_argument("--gguf-q8", required=True, help="the same weights, at q8_0")
    parser.add_argument("--dtype", default="float32", help="of the arms on transformers")
    parser.add_argument("--baseline", help="the Python of another install, to race its decision")
    parser.add_argument("--points", nargs="+", choices=POINTS, default=list(POINTS))
    parser.add_argument("--opponents", nargs="+", choices=OPPONENTS, default=OPPONENTS)
    parser.add_argument("--results", type=Path, default=Path("results/speed/results.jsonl"))
    flags = parser.parse_args()

    specs = {
        "llamacpp": _spec("llamacpp", {"gguf": flags.gguf}),
        "pipeline": _python_arm("decision_pipeline", label="pipeline", model=flags.model),
        "guidance-f16": _spec("guidance", {"gguf": flags.gguf, "label": "guidance-f16"}),
        "guidance-q8_0": _spec("guidance", {"gguf": flags.gguf_q8, "label": "guidance-q8_0"}),
    }
    raced = {name: specs.get(name, name) for name in flags.opponents}
    if flags.baseline:
        keys = {"interpreter": flags.baseline, "label": "baseline"}
        raced["baseline"] = _spec("decision", keys)
    run_set = ["decision", *raced.values(), _python_arm("multiply", label="matrix")]
    columns = ["task", "parallel", "ms a case", *raced, "share of the ceiling", "GFLOP/s"]
    print_row(*columns)
    print_row(*["---"] * len(columns))
    for point in flags.points:
        name, parallel, cases = POINTS[point]
        settings = Settings.of(
            backend=run_set,
            model=flags.model,
            device="cpu",
            dtype=flags.dtype,
            task=name,
            limit=cases,
            parallel=parallel,
        )
        task, arms = task_and_arms(settings)
        measurement = compare_arms(task, arms, Results(flags.results), settings, evidence=False)
        if measurement.failed or measurement.interrupted:
            raise SystemExit(f"{point} did not finish cleanly: see {flags.results}")
        ours, *opponents, matrix = measurement.runs
        seconds, rate = sum(block_seconds(ours).values()), _matrix_rate(matrix)
        print_row(
            f"`{name}`",
            str(parallel),
            number(1000 * seconds / len(ours.cases)),
            *(_speed_and_agreement(ours, other) for other in opponents),
            percent(necessary_flops(task, arms[0]) / rate / seconds),
            number(rate / 1e9),
        )


def _speed_and_agreement(ours: Run, other: Run) -> str:
    cases = shared_cases(ours, other)
    speed, agreement = (
        speedup(ours, other, cases),
        mean(pair.agrees for pair in answer_pairs(cases)),
    )
    return f"{times(speed.ratio)} ({ratio_range(speed.interval)}), {percent(agreement)}"


def necessary_flops(task: Task, arm: Arm) -> float:
    """The layers' and attention's arithmetic for the tokens that no earlier case could supply."""
    renderer = Renderer(arm)
    jobs = [
        [Query(np.array(p.ids), option_tree(p.option_ids)) for p in renderer.render(r).values()]
        for r in (case.request for case in task.cases)
    ]
    shared = min(common_length(jobs[0][0].ids, query.ids) for job in jobs for query in job)
    positions = np.concatenate([TokenTree([job], None).positions for job in jobs])
    fresh = positions[positions >= shared]
    config = AutoConfig.from_pretrained(arm.model)
    with torch.device("meta"):
        model = AutoModel.from_config(config)
    weights = sum(tensor.numel() for tensor in model.layers.parameters() if tensor.ndim == 2)
    per_key = 4 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    return float(2 * weights * len(fresh) + per_key * (fresh + 1).sum())


def _matrix_rate(run: Run) -> float:
    service_ms = median((case.latency_ms or 0) - (case.wait_ms or 0) for case in run.cases)
    return float(MATRIX_FLOPS / service_ms * 1000)


def _spec(backend: str, keys: dict[str, str]) -> str:
    return str(ArmSpec(backend, keys=keys))


def _python_arm(function: str, **keys: str) -> str:
    return _spec("python", {"target": f"{_ARMS_FILE}:{function}", **keys})


if __name__ == "__main__":
    main()

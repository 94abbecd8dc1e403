"""Race the readout against guidance on random models of each family, in one interleaved run.

With --profile, give the share of the readout's time that is in matrix products instead.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from time import perf_counter
from typing import Any

from harness import print_row
from make_gguf import make_gguf
from random_models import FAMILIES, random_model
from torch.profiler import profile

from bench.analysis.matching import shared_cases
from bench.analysis.speed import block_seconds, speedup
from bench.arms.plugin import open_backend
from bench.arms.spec import ArmSpec
from bench.report.text import number, percent, ratio_range, times
from bench.results.rows import Run
from bench.results.store import Results
from bench.settings.model import Settings
from bench.workflows.preparing import task_and_arms
from bench.workflows.run import compare_arms
from bench_backends.shared.threads import model_thread

RACES: dict[str, tuple[str, str, dict[str, Any]]] = {  # the two methods, and the run's settings
    "record": (
        "record",
        "json",
        {"task": "tickets", "order": "options-first", "examples": "tickets-train", "shots": 8},
    ),
    "select": ("spellings", "select", {"task": "cebab", "parallel": 8}),
}
_MODELS = Path(".engines/families")
_PRODUCTS = ("linear", "mm", "scaled_dot_product")
"""Parts of the names of torch's operators that multiply matrices."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES)[:3])
    parser.add_argument("--races", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--cases", type=int, default=48)
    parser.add_argument("--gguf", action="store_true", help="race guidance on llama.cpp too")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--results", type=Path, default=Path("results/families/results.jsonl"))
    flags = parser.parse_args()

    models = {family: random_model(family, _MODELS) for family in flags.families}
    for race in flags.races:
        ours, theirs, options = RACES[race]
        specs = {
            family: [
                _spec("decision", ours, model),
                _spec("guidance", theirs, model),
                *([_spec("guidance", theirs, model, _gguf(model))] if flags.gguf else []),
            ]
            for family, model in models.items()
        }
        options = options | {"limit": flags.cases, "device": "cpu"}
        if flags.profile:
            for family, (readout, *_) in specs.items():
                print_row(race, family, percent(_share_in_products(readout, options)))
        else:
            _race(race, specs, options, Results(flags.results))


def _race(
    race: str, specs: dict[str, list[str]], options: dict[str, Any], results: Results
) -> None:
    settings = Settings.of(backend=[spec for some in specs.values() for spec in some], **options)
    measurement = compare_arms(*task_and_arms(settings), results, settings, evidence=False)
    if measurement.failed or measurement.interrupted:
        raise SystemExit(f"{race} did not finish cleanly: see {results.path}")
    runs = iter(measurement.runs)
    for family, some in specs.items():
        ours, *opponents = (next(runs) for _ in some)
        case_ms = 1000 * sum(block_seconds(ours).values()) / len(ours.cases)
        ratios = (_ratio(ours, other) for other in opponents)
        print_row(race, family, f"{number(case_ms)} ms a case", *ratios)


def _ratio(ours: Run, other: Run) -> str:
    speed = speedup(ours, other, shared_cases(ours, other))
    return f"{times(speed.ratio)} ({ratio_range(speed.interval)})"


def _share_in_products(spec: str, options: dict[str, Any]) -> float:
    """The products are timed under torch's profiler, and the whole without its overhead."""
    task, [arm] = task_and_arms(Settings.of(backend=[spec], **options))
    requests = [case.request for case in task.cases]
    with closing(open_backend(arm)) as backend, ThreadPoolExecutor(arm.parallel) as pool:

        def answer_all() -> float:
            backend.forget()
            list(map(backend.answer, requests[:4]))
            started = perf_counter()
            list(pool.map(backend.answer, requests[4:]))
            return perf_counter() - started

        answer_all()
        total_s = answer_all()
        backend.forget()
        list(map(backend.answer, requests[:4]))
        profiler = profile()
        model_thread.submit(profiler.start).result()
        list(pool.map(backend.answer, requests[4:]))
        model_thread.submit(profiler.stop).result()
    products_us = sum(
        event.self_cpu_time_total
        for event in profiler.key_averages()
        if any(part in event.key for part in _PRODUCTS)
    )
    return float(products_us / 1e6 / total_s)


def _spec(backend: str, method: str, model: Path, gguf: Path | None = None) -> str:
    label = f"{model.name}-{backend}{'-gguf' if gguf else ''}"
    keys = {"model": str(model), "label": label} | ({"gguf": str(gguf)} if gguf else {})
    return str(ArmSpec(backend, method, keys=keys))


def _gguf(model: Path) -> Path:
    file = model.with_name(f"{model.name}-f16.gguf")
    if not file.exists():
        # The converter expects a real Qwen's layers for speculative decoding.
        flags = ["--no-mtp"] if model.name.startswith("qwen") else []
        make_gguf(str(model), None, file, "f16", *flags)
    return file


if __name__ == "__main__":
    main()

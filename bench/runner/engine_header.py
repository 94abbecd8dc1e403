"""The part of a run's header that is known only once its arm is open."""

from collections.abc import Sequence
from dataclasses import replace

from bench.arms import WORKER_KEYS, in_worker
from bench.backend import Arm
from bench.hashing import hash_json
from bench.results.rows import RunRow
from bench.runner.contender import Contender


def with_engine(header: RunRow, contender: Contender, earlier: Sequence[Contender]) -> RunRow:
    description = contender.description
    warnings = [*description.warnings, *_warnings(contender, earlier)]
    versions = contender.versions | description.versions
    return header.model_copy(
        update={
            "model": description.model,
            "engine": replace(description, warnings=warnings),
            "versions": versions,
            "versions_hash": hash_json(sorted(versions.items())),
            "code": contender.code,
            "load_s": contender.lanes.load_s,
            "first_call_ms": contender.first_call_ms,
        }
    )


def _warnings(contender: Contender, earlier: Sequence[Contender]) -> list[str]:
    arm = contender.arm
    warnings = []
    for other in earlier:
        if _meant_to_differ_in_code(arm, other.arm) and _same_code(contender, other):
            warnings.append(
                f"It loaded the same code and packages as {other.arm.label}, so the two can "
                "differ only by noise. Check interpreter=, cwd= and target=."
            )
    if unlike := [other.arm.label for other in earlier if in_worker(other.arm) != in_worker(arm)]:
        warnings.append(
            f"Only one of it and {unlike[0]} runs in a worker process, whose round trip counts as "
            "latency. Give the other cwd=. to even that out."
        )
    if "max_rps" in arm.keys and arm.parallel > 1:
        warnings.append("max_rps may have kept some lanes idle, which lowers its throughput.")
    return warnings


def _meant_to_differ_in_code(arm: Arm, other: Arm) -> bool:
    def apart_from_code(arm: Arm) -> Arm:
        keys = {key: value for key, value in arm.keys.items() if key not in ("label", *WORKER_KEYS)}
        keys["target"] = keys.get("target", "").rpartition(":")[2]
        return replace(arm, label="", keys=keys)

    return apart_from_code(arm) == apart_from_code(other)


def _same_code(contender: Contender, other: Contender) -> bool:
    return contender.versions == other.versions and all(
        contender.code[key] and contender.code[key] == other.code[key]
        for key in ("hash", "packages")
    )

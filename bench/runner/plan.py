"""What a group of runs is to measure, and the rows that say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.arms import arms_of, in_worker, join_spec, split_spec
from bench.backend import Arm, find_plugin, ready_plugin
from bench.errors import BenchError
from bench.hashing import hash_json
from bench.results.rows import ArmSettings, RunRow
from bench.runner.provenance import machine
from bench.runner.worker import worker_place
from bench.secrets import HIDDEN, hide_keys
from bench.settings import Settings
from bench.tasks import Task, load_task


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: Task
    arms: Sequence[Arm]
    given: Settings | None = None
    """None if the task and arms were made in code, so that a row can't say how to remake them."""
    sweep: dict[str, Any] | None = None

    @property
    def settings(self) -> Settings:
        return self.given or Settings()

    @property
    def cases_per_arm(self) -> int:
        return len(self.task.cases) * self.settings.repeat

    def check(self) -> None:
        """Everything that can be found wrong before a model loads."""
        if not self.arms or not self.task.cases:
            raise BenchError("A run needs at least one arm and one case.")
        for arm in self.arms:
            self.arm_settings(arm)
            if in_worker(arm):
                worker_place(arm)
            else:
                ready_plugin(arm.backend)
            if (self.settings.rate or 0) > float(arm.keys.get("max_rps", "inf")):
                raise BenchError(f"{arm.label}: --rate is above its max_rps. Change one of them.")

    def arm_settings(self, arm: Arm) -> ArmSettings:
        return ArmSettings(
            answers=arm.answers,
            order=arm.order,
            template_hash=_template_hash(arm.template) if arm.template else None,
            cache=arm.cache,
            limit=self.settings.limit,
            seed=self.settings.seed,
            repeat=self.settings.repeat,
            shuffle_options=self.settings.shuffle_options,
            rate=self.settings.rate,
            deadline_s=self.settings.deadline,
            keys=hide_keys(arm.keys),
        )

    def header(self, arm: Arm, **names: Any) -> RunRow:
        """As far as it is known before the arm is opened."""
        settings, computer = self.arm_settings(arm), machine()
        return RunRow(
            task=self.task.name,
            task_hash=self.task.hash,
            backend=arm.backend,
            method=arm.method,
            method_kind=find_plugin(arm.backend).methods[arm.method],
            label=arm.label,
            parallel=arm.parallel,
            settings=settings,
            settings_hash=hash_json(settings.model_dump(exclude_defaults=True)),
            machine=computer,
            machine_hash=hash_json(computer),
            sweep=self.sweep,
            planned_cases=self.cases_per_arm,
            task_source=self.given.to_task_source() if self.given else {},
            flags=_as_flags(self.given) if self.given else {},
            **names,
        )


def task_and_arms(settings: Settings) -> tuple[Task, list[Arm]]:
    arms_of(settings)  # a misspelt arm should not wait for a download
    task = load_task(settings)
    return task, arms_of(settings, task.order)


def resumed_settings(header: RunRow, overrides: Mapping[str, Any]) -> Settings:
    """A run keeps its own settings, apart from `overrides`. Remote code needs a fresh say-so."""
    if not header.flags:
        raise BenchError(f"{header.group} was not started by `bench run`, so it can't resume it.")
    known = header.flags.keys() & Settings.model_fields.keys() - {"trust_remote_code"}
    try:
        stored = Settings.of(**{name: header.flags[name] for name in known})
    except BenchError:
        raise BenchError(f"The flags in the file of run {header.run} are damaged.") from None
    settings = stored.changed(**overrides)
    if any(HIDDEN in spec for spec in settings.backend):
        raise BenchError(
            f"An arm of {header.group} holds a secret, which was not stored. "
            "Repeat the run's --backend flags beside --resume."
        )
    return settings


def _as_flags(settings: Settings) -> dict[str, Any]:
    specs = [join_spec(head, hide_keys(keys)) for head, keys in map(split_spec, settings.backend)]
    return settings.model_dump(mode="json", exclude_defaults=True) | {"backend": specs}


def _template_hash(path: str) -> str:
    try:
        return hash_json(Path(path).read_text(encoding="utf-8", errors="replace"))
    except OSError as error:
        raise BenchError(f"Cannot read the template {path}: {error.strerror}.") from None

"""What a group of runs is to measure, and the rows that say so."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.arms import in_worker
from bench.backend import Arm, find_plugin, ready_plugin
from bench.errors import BenchError
from bench.hashing import hash_json
from bench.results.rows import RunRow, Settings
from bench.runner.provenance import machine
from bench.runner.schedule import Load
from bench.runner.worker import worker_place
from bench.secrets import hide_keys
from bench.tasks import Task, TaskSource


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: Task
    arms: Sequence[Arm]
    load: Load = field(default_factory=Load)
    source: TaskSource | None = None
    sweep: dict[str, Any] | None = None
    flags: dict[str, Any] = field(default_factory=dict)

    @property
    def cases_per_arm(self) -> int:
        return len(self.task.cases) * self.load.repeat

    def check(self) -> None:
        """Everything that can be found wrong before a model loads."""
        if not self.arms or not self.task.cases:
            raise BenchError("A run needs at least one arm and one case.")
        for arm in self.arms:
            self.settings(arm)
            if in_worker(arm):
                worker_place(arm)
            else:
                ready_plugin(arm.backend)
            if (self.load.rate or 0) > float(arm.keys.get("max_rps", "inf")):
                raise BenchError(f"{arm.label}: --rate is above its max_rps. Change one of them.")

    def settings(self, arm: Arm) -> Settings:
        source = self.source or TaskSource(seed=self.load.seed)
        return Settings(
            answers=arm.answers,
            order=arm.order,
            template_hash=_template_hash(arm.template) if arm.template else None,
            cache=arm.cache,
            limit=source.limit,
            seed=source.seed,
            repeat=self.load.repeat,
            shuffle_options=source.shuffle_options,
            rate=self.load.rate,
            deadline_s=self.load.deadline_s,
            keys=hide_keys(arm.keys),
        )

    def header(self, arm: Arm, **names: Any) -> RunRow:
        """As far as it is known before the arm is opened."""
        settings, computer = self.settings(arm), machine()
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
            task_source=self._task_source(),
            flags=self.flags,
            **names,
        )

    def _task_source(self) -> dict[str, Any]:
        """With whole paths, so that `explain` finds the files from any folder."""
        source = self.source.model_dump(mode="json") if self.source else {}
        for key in ("task", "questions"):
            if source.get(key) and Path(source[key]).is_file():
                source[key] = str(Path(source[key]).absolute())
        return source


def _template_hash(path: str) -> str:
    try:
        return hash_json(Path(path).read_text(encoding="utf-8", errors="replace"))
    except OSError as error:
        raise BenchError(f"Cannot read the template {path}: {error.strerror}.") from None

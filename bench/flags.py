"""The flags that choose the arms, the cases and the load. `--resume` finds them in a run's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from bench.arms import join_spec, parse_arms, split_spec
from bench.backend import Arm
from bench.errors import BenchError
from bench.results.rows import RunRow
from bench.runner.schedule import Load
from bench.secrets import HIDDEN, hide_keys
from bench.tasks import Task, TaskSource, load_task, parse_gold_flags

_FOR_ARMS = {
    *("model", "revision", "device", "dtype", "threads", "answers"),
    *("template", "cache", "trust_remote_code", "parallel"),
}


class RunFlags(BaseModel):
    backend: list[str] = ["decision", "guidance"]
    model: str | None = None
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None
    threads: int | None = None
    answers: str | None = None
    order: str | None = None
    template: Path | None = None
    cache: str | None = None
    trust_remote_code: bool = False
    task: str = TaskSource().task
    questions: Path | None = None
    state_columns: list[str] = []
    id_column: str | None = None
    gold: list[str] = []
    sheet: str | None = None
    limit: int | None = None
    seed: int = 0
    shuffle_options: int | None = None
    parallel: int = 1
    repeat: int = 1
    rate: float | None = None
    deadline: float | None = None

    @classmethod
    def resumed(cls, header: RunRow, overrides: Mapping[str, Any]) -> Self:
        if not header.flags:
            raise BenchError(
                f"{header.group} was not started by `bench run`, so it can't resume it."
            )
        try:
            flags = cls.model_validate({**header.flags, **overrides})
        except ValidationError:
            raise BenchError(f"The flags in the file of run {header.run} are damaged.") from None
        if any(HIDDEN in spec for spec in flags.backend):
            raise BenchError(
                f"An arm of {header.group} holds a secret, which was not stored. "
                "Repeat the run's --backend flags beside --resume."
            )
        return flags

    def for_row(self) -> dict[str, Any]:
        specs = [join_spec(head, hide_keys(keys)) for head, keys in map(split_spec, self.backend)]
        return self.model_dump(mode="json", exclude_defaults=True) | {"backend": specs}

    def load(self) -> Load:
        return Load(repeat=self.repeat, rate=self.rate, deadline_s=self.deadline, seed=self.seed)

    def source(self) -> TaskSource:
        return TaskSource(
            questions=str(self.questions) if self.questions else None,
            state_columns=tuple(self.state_columns),
            gold_columns=parse_gold_flags(self.gold),
            **self.model_dump(
                include={"task", "id_column", "sheet", "limit", "seed", "shuffle_options"}
            ),
        )

    def arms(self, default_order: str | None = None) -> list[Arm]:
        shared = self.model_dump(include=_FOR_ARMS)
        return parse_arms(self.backend, order=self.order or default_order, **shared)

    def task_and_arms(self) -> tuple[Task, list[Arm]]:
        self.arms()  # a misspelt arm should not wait for a download
        task = load_task(self.source())
        return task, self.arms(task.order)

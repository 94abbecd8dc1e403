"""The tasks that have a name, as `datasets/catalog.toml` lists them."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.arms.options import Order

_PACKAGE = Path(__file__).parent.parent
# Inside the package in a wheel, and beside it in a checkout.
_DATASETS = next(filter(Path.is_dir, [_PACKAGE / "datasets", _PACKAGE.parent / "datasets"]))


@dataclass(frozen=True)
class Entry:
    name: str
    summary: str
    cases: int
    licence: str
    credit: str
    order: Order = "state-first"
    is_translated: bool = False
    """Whether a case's id is its language, a dash, and a number that its translations share."""

    @property
    def folder(self) -> Path:
        return _DATASETS / self.name.partition("-")[0]

    @property
    def file(self) -> Path:
        """The file of a built-in task's cases, or the list of a public set's upstream files."""
        names = ["train.jsonl", "train.toml"] if self.name.endswith("-train") else []
        files = (self.folder / name for name in (*names, "cases.jsonl", "sources.toml"))
        return next(filter(Path.exists, files))

    @property
    def built_in(self) -> bool:
        return self.file.suffix == ".jsonl"


@cache
def catalog() -> dict[str, Entry]:
    tables = tomllib.loads((_DATASETS / "catalog.toml").read_text(encoding="utf-8"))
    return {name: Entry(name, **table) for name, table in tables.items()}

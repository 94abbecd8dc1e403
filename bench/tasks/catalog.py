"""The tasks that have a name, as `datasets/catalog.toml` lists them."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.settings import Order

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

    @property
    def folder(self) -> Path:
        return _DATASETS / self.name.removesuffix("-dev")

    @property
    def built_in(self) -> bool:
        return (self.folder / "cases.jsonl").exists()


@cache
def catalog() -> dict[str, Entry]:
    tables = tomllib.loads((_DATASETS / "catalog.toml").read_text(encoding="utf-8"))
    return {name: Entry(name, **table) for name, table in tables.items()}

"""Keeps each table between `<!-- study: NAME -->` and `<!-- /study -->` true to the rows."""

import re
from pathlib import Path

from study.findings import ROOT
from study.tables import TABLES

PAGES = (ROOT / "docs/results.md",)
_SLOT = re.compile(r"(<!-- study: (\w+) -->\n).*?(?=<!-- /study -->)", re.DOTALL)


def refreshed(page: Path) -> str:
    return _SLOT.sub(lambda slot: f"{slot[1]}\n{TABLES[slot[2]]()}\n\n", page.read_text("utf-8"))

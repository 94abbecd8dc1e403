"""The code blocks of the README and the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    """A page's shell commands in order, each on one line and without its comment."""
    typed = [
        line[2:] for block in blocks(page, "console") for line in re.findall(r"(?m)^\$ .*", block)
    ]
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [" ".join(line.partition(" #")[0].split()) for line in (*typed, *lines) if line.strip()]

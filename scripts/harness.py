"""What several benchmarks share."""

import resource
import sys


def peak_mb(whose: int = resource.RUSAGE_SELF) -> float:
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(whose).ru_maxrss * unit_bytes / 1e6


def print_row(*cells: object) -> None:
    """Of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)

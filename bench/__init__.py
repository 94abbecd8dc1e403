"""Compare reading out a model's answer with generating it under a constraint.

The names in `__all__` are the public API. Each is imported on first use, so that `import bench`
costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Answer",
    "Arm",
    "Backend",
    "BenchError",
    "CaseError",
    "CheckResult",
    "Choice",
    "Comparison",
    "Decider",
    "Description",
    "Fit",
    "Noul",
    "Plugin",
    "Regex",
    "Reply",
    "Request",
    "RequestRefusedError",
    "Score",
    "check",
    "compare",
    "fit",
    "from_option",
    "from_probabilities",
    "load",
    "run",
]

if TYPE_CHECKING:
    from bench.answers import Answer, from_option, from_probabilities
    from bench.api import Decider, check, compare, fit, load, run
    from bench.backend import Arm, Backend, Description, Plugin, Reply
    from bench.errors import BenchError, CaseError, RequestRefusedError
    from bench.outcomes import CheckResult, Comparison, Fit
    from bench.questions import Choice, Noul, Regex, Request, Score
else:
    _NAMES_BY_MODULE = {
        "answers": ("Answer", "from_option", "from_probabilities"),
        "api": ("Decider", "check", "compare", "fit", "load", "run"),
        "outcomes": ("CheckResult", "Comparison", "Fit"),
        "backend": ("Arm", "Backend", "Description", "Plugin", "Reply"),
        "errors": ("BenchError", "CaseError", "RequestRefusedError"),
        "questions": ("Choice", "Noul", "Regex", "Request", "Score"),
    }

    def __getattr__(name):
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"bench.{module}"), name)
        raise AttributeError(f"module 'bench' has no attribute {name!r}")

    def __dir__():
        return __all__

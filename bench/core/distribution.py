"""This release's version, and the error for a job that the slim distribution can't do."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench.core.errors import BenchError

VERSION = "0.4.0"

NOT_IN_SLIM = {
    *("accelerate", "guidance", "llguidance", "matplotlib", "onnx", "onnxscript", "outlines"),
    *("pyarrow", "sentence_transformers", "torch", "transformers"),
}
INSTALL_FULL = "pip uninstall readout-bench-slim && pip install CLONE_OR_GIT_URL"


@contextmanager
def needs_full_install(job: str, alternative: str = "") -> Iterator[None]:
    """Turn the failed import of a package that slim leaves out into an error that names the fix."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in NOT_IN_SLIM:
            raise
        message = f"{job} needs {package}, which the slim install lacks. {alternative}".rstrip()
        raise BenchError(f"{message} For the full one, run: {INSTALL_FULL}") from None

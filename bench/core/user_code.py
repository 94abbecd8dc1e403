"""Import what `FILE.py:NAME` or `MODULE:NAME` names in the user's own code."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from bench.core.errors import BenchError
from bench.core.hashing import hash_json
from bench.core.redaction import redact


def find_object(target: str, setting: str) -> Any:
    """Import the object that `target` names. `setting`, such as `target=`, is for errors."""
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise BenchError(f"{setting}{target} must be FILE_OR_MODULE:NAME, such as router.py:route.")
    with loading(setting + target):
        found: Any = _import(source, setting)
    for part in name.split("."):
        if not hasattr(found, part):
            raise BenchError(f"{setting}{target}: {source} has no {name!r}.")
        found = getattr(found, part)
    return found


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Run the user's code, with its prints on standard error and any failure as a `BenchError`."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except BenchError:
        raise
    except (Exception, SystemExit) as error:
        raise BenchError(f"{what} failed to load: {describe_error(error)}") from error


def describe_error(error: BaseException, state: object = "") -> str:
    """Give the type, message and place of an exception that was raised in the user's code."""
    summary = f"{type(error).__name__}: {redact(str(error), state=state)}".removesuffix(": ")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)[1:]
        if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    if not frames:
        return summary
    return f"{summary} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"


def _import(source: str, setting: str) -> ModuleType:
    """Import a file or a module, with the path that `python FILE` or `python -m` would give it."""
    if not source.endswith(".py"):
        _search_first(Path.cwd())
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    # Two arms may name files of one name in different folders.
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{hash_json(str(path))}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise BenchError(f"{setting.strip()} names the file {source}, which does not exist.")
    _search_first(path.parent)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    """Move a folder to the front of the path, where another checkout may have stood before it."""
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]

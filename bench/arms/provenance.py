"""The machine, the versions and the code behind a run."""

import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import psutil

import bench
from bench.arms.contract import Arm
from bench.arms.options import Role
from bench.arms.plugin import installed_backends, plugin_of
from bench.core.distribution import VERSION
from bench.core.hashing import hash_json

_BENCH = Path(bench.__file__).resolve().parent
_INSTALLED = re.compile(r"\b(site|dist)-packages\b")
_RECORDED_CODE = re.compile(r"^(?!\.\.|__editable__).*\.(?:py|so|pyd),sha256=(\S+),", re.MULTILINE)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def machine() -> dict[str, Any]:
    """Describe the kind of machine, without its name, so that like CI runners can be compared."""
    return {
        "system": platform.system(),
        "architecture": platform.machine(),
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
    }


def versions() -> dict[str, str]:
    return {"bench": VERSION, "python": platform.python_version()}


def loaded_code(arm: Arm, neighbours: Iterable[Arm] = ()) -> dict[str, str | None]:
    """Identify the code that an arm runs. Call it in the arm's process, after its warm-up."""
    plugin = installed_backends()[arm.backend].module
    package = _module_file(plugin.partition(".")[0])
    path = _target_file(arm)
    if path:
        imported = set(own_modules([*sys.modules]).values())
        files = {path} | (imported - {_target_file(neighbour) for neighbour in neighbours})
    elif package and package.name == "__init__.py":
        path = package.parent
        files = {*path.rglob("*.py"), *_BENCH.rglob("*.py"), *_BENCH.glob("prompt/*.jinja")}
    elif package:
        path, files = package, {package}
    else:
        return {"path": None, "hash": None, "commit": None, "packages": _packages_hash()}
    return {
        "path": str(path),
        "hash": hash_json(sorted({_file_hash(file) for file in files})),
        "commit": _commit(path),
        "packages": _packages_hash(),
    }


def _target_file(arm: Arm) -> Path | None:
    keys = plugin_of(arm).options_model.keys_with(Role.CODE)
    source = arm.keys.get(keys[0], "").rpartition(":")[0] if keys else ""
    return Path(source).expanduser().resolve() if source.endswith(".py") else _module_file(source)


def _module_file(name: str) -> Path | None:
    # Not getattr, which makes a lazy module import things.
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return Path(file).resolve() if isinstance(file, str) else None


def own_modules(names: Iterable[str], checkouts: Sequence[Path] = ()) -> dict[str, Path]:
    """Return the file of each named module that is the user's own.

    An installed package is not, unless pip built it from one of the `checkouts`.
    """
    backends = _module_file("bench_backends")
    folders = [_BENCH, Path(sysconfig.get_path("stdlib")), *([backends.parent] if backends else [])]
    others = tuple(f"{folder.resolve()}{os.sep}" for folder in folders)
    built = _built_from(checkouts) if checkouts else set()
    found = {}
    for name in names:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.startswith("__"):
            continue
        if file in built or not _INSTALLED.search(file):
            path = Path(file).resolve()
            if path.is_file() and not str(path).startswith(others):
                found[name] = path
    return found


def _built_from(checkouts: Sequence[Path]) -> set[str]:
    """Return the installed files of the packages that pip built from these checkouts."""
    files = set()
    for package in distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if "dir_info" in origin:
            folder = Path(url2pathname(urlsplit(origin["url"]).path)).resolve()
            if any(folder.is_relative_to(one) or one.is_relative_to(folder) for one in checkouts):
                files |= {str(file.locate()) for file in package.files or ()}
    return files


def _file_hash(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return ""


@cache
def _packages_hash() -> str:
    """Hash the installed code, by pip's own records, since one version can have two builds."""
    digests = {
        hash_json(sorted(_RECORDED_CODE.findall(package.read_text("RECORD") or "")))
        for package in distributions()
    }
    return hash_json(sorted(digests - {hash_json([])}))


def _commit(path: Path) -> str | None:
    """Return the commit of the code, or None unless git tracks this very path."""
    with suppress(OSError, subprocess.SubprocessError):
        _git(path, "ls-files", "--error-unmatch", "--", path.name)
        return _git(path, "rev-parse", "HEAD")
    return None


def _git(path: Path, *arguments: str) -> str:
    command = ["git", "-C", str(path.parent), *arguments]
    done = subprocess.run(command, capture_output=True, check=True, timeout=10)
    return done.stdout.decode(errors="replace").strip()


def _cpu_name() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True, timeout=10).strip()
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.processor() or None

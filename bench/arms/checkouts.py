"""Keep each arm to its own code: which arms need a process, and which must share no file."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.arms.contract import Arm
from bench.arms.options import Role
from bench.arms.plugin import family, plugin_of
from bench.arms.provenance import own_modules


def placed(arms: Sequence[Arm]) -> list[Arm]:
    """Give a worker to each arm that might otherwise be handed another's modules.

    If one arm of a backend is in a worker, so are its others, since the trip counts as latency.
    """
    members = [member for arm in arms for member in family(arm)]
    targets = {member.backend: set[Path]() for member in members}
    for member in members:
        if target := _target(member):
            targets[member.backend].add(target)
    backends = {member.backend for member in members if member.in_worker}
    backends |= {
        backend
        for backend, some in targets.items()
        if len(some) > 1 or any(_is_shadowed(one if one.is_dir() else one.parent) for one in some)
    }

    def place(arm: Arm) -> Arm:
        if arm.backend not in backends or arm.in_worker or callable(_named_code(arm)):
            return arm
        return replace(arm, keys={**arm.keys, "cwd": "."})

    return [arm.map(place) for arm in arms]


def rival_checkouts(arm: Arm, other: Arm) -> list[Path]:
    """Return the two folders that the arms' code should come from, or nothing if there is one."""
    ours, theirs = _target(arm), _target(other)
    if not (ours and theirs):
        return []
    folders = [_cwd(arm), _cwd(other)] if _cwd(arm) != _cwd(other) else [ours.parent, theirs.parent]
    return folders if folders[0] != folders[1] else []


def may_share(file: Path, arm: Arm, other: Arm) -> bool:
    """Return whether two arms with `rival_checkouts` may both load this file of the user's."""
    checkouts, ours, theirs = rival_checkouts(arm, other), _target(arm), _target(other)
    homes = [folder for folder in checkouts if file.is_relative_to(folder)]
    if not homes and (file == ours == theirs or ".cache" in file.parts):
        return True  # one adapter for both checkouts, or a model's downloaded code
    if _cwd(arm) != _cwd(other) or (ours and theirs and ours.name == theirs.name):
        return False
    # Two different routers may have a library in common, unless each has its own copy of it.
    copies = (folder / file.relative_to(home) for home in homes for folder in checkouts)
    return all(copy == file or not copy.exists() for copy in copies)


def _named_code(arm: Arm) -> object:
    code = arm.options.values_with(Role.CODE) if arm.options else {}
    return next(iter(code.values()), None)


def _target(arm: Arm) -> Path | None:
    """Return the target's file. A module's is its dotted name as a path, with no suffix."""
    if not isinstance(_named_code(arm), str):
        return None
    key = plugin_of(arm).options_model.keys_with(Role.CODE)[0]
    source = arm.keys[key].rpartition(":")[0]
    path = Path(source).expanduser() if source.endswith(".py") else Path(*source.split("."))
    return (_cwd(arm) / path).resolve()


def _cwd(arm: Arm) -> Path:
    return (arm.common.cwd or Path()).resolve()


def _is_shadowed(folder: Path) -> bool:
    """Return whether this process has another module with the name of one in `folder`.

    `--questions FILE.py` may have imported it, or an earlier run of the same program.
    """
    return any(
        not file.is_relative_to(folder)
        and ((folder / f"{name}.py").is_file() or (folder / name / "__init__.py").is_file())
        for name, file in own_modules([*sys.modules]).items()
        if name.isidentifier()
    )

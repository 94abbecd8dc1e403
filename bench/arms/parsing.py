"""Turn specs into typed arms, resolve their paths, and hide their secrets."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.arms.contract import Arm
from bench.arms.options import MAX_PARALLEL, CommonOptions, Role, anchor_keys
from bench.arms.plugin import Plugin, find_plugin
from bench.arms.spec import ArmSpec
from bench.core.errors import BenchError
from bench.core.redaction import HIDDEN, hide_value
from bench.core.validation import suggestion, unknown_name

_PROMPT_KEYS = ("system", "examples", "shots")
_ARM_FIELDS = CommonOptions.model_fields.keys() & Arm.__dataclass_fields__.keys() - {"label"}


def parse_arms(specs: Iterable[str | ArmSpec], **shared: Any) -> list[Arm]:
    """Parse specs into arms with unique labels. `shared` holds `Arm` fields for all of them."""
    given = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in shared.items()
        if value is not None
    }
    if int(given.get("parallel", 1)) not in range(1, MAX_PARALLEL + 1):
        raise BenchError(f"parallel must be a whole number from 1 to {MAX_PARALLEL}.")
    arms: list[Arm] = []
    for spec in specs:
        arm = _parse_arm(ArmSpec.parse(spec), given)
        taken = {earlier.label for earlier in arms}
        label, number = arm.label, 1
        while label in taken:
            number += 1
            label = f"{arm.label}#{number}"
        arms.append(replace(arm, label=label))
    return arms


def _parse_arm(spec: ArmSpec, shared: Mapping[str, Any]) -> Arm:
    named, subject = find_plugin(spec.backend), f"Arm {spec.head}"
    plugin = named.for_keys(spec.keys)
    method = plugin.default_method if spec.method in (None, named.default_method) else spec.method
    if method not in plugin.methods:
        raise BenchError(f"{subject}: {unknown_name('method', str(method), plugin.methods)}")
    _check_keys(spec, plugin, subject)

    common = CommonOptions.parse(spec.keys, subject)
    overrides = common.model_dump(include=_ARM_FIELDS, exclude_none=True)
    keys: dict[str, object] = {
        **spec.keys,
        **anchor_keys(plugin.options_model, spec.keys, common.cwd or Path()),
    }
    for key, child in child_specs(spec).items():
        if common.cwd or common.interpreter:
            raise BenchError(f"{subject}: give interpreter= and cwd= to the arms that it wraps.")
        keys[key] = _parse_arm(child, {**shared, **overrides})

    fields = (
        {**shared, **overrides}
        if plugin.shared_model
        else _without(shared, "model", "revision") | overrides
    )
    return Arm(
        backend=spec.backend,
        method=str(method),
        label=common.label or named.variant_key(spec.keys) or spec.head,
        keys=spec.text_keys,
        options=plugin.options_model.parse(keys, subject),
        **(fields if plugin.builds_prompt else _without(fields, *_PROMPT_KEYS)),
    )


def _without(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def _check_keys(spec: ArmSpec, plugin: Plugin, subject: str) -> None:
    declared = plugin.options_model.help()
    known = declared | CommonOptions.help() | dict.fromkeys(plugin.variants, "")
    takes_prompt = plugin.builds_prompt or plugin.options_model.keys_with(Role.CHILD)
    for key, value in spec.text_keys.items():
        if key not in known:
            if children := plugin.options_model.keys_with(Role.CHILD):
                quoting = f'A wrapped arm with keys goes in quotes: {children[0]}="name,key=value".'
                fix = suggestion(key, known, quoting)
                raise BenchError(f"{subject}: there is no key {key!r}. {fix}")
            raise BenchError(f"{subject}: {unknown_name('key', key, known)}")
        if not value:
            raise BenchError(f"{subject}: {key}= has no value.")
        if re.search(r"[\0\ud800-\udfff]", value):
            raise BenchError(f"{subject}: {key}= holds bytes that are not text.")
        if key in _PROMPT_KEYS and key not in declared and not takes_prompt:
            raise BenchError(f"{subject}: it builds no prompt, so {key}= would do nothing.")


def child_specs(spec: ArmSpec) -> dict[str, ArmSpec]:
    """Return the arms that `spec` wraps, by key."""
    keys = find_plugin(spec.backend).for_keys(spec.keys).options_model.keys_with(Role.CHILD)
    children = {key: spec.keys.get(key) for key in keys}
    return {
        key: ArmSpec.parse(child)
        for key, child in children.items()
        if isinstance(child, str | ArmSpec)
    }


def anchored(spec: ArmSpec, folder: Path) -> ArmSpec:
    """Make a spec's paths relative to `folder`. A worker's own paths are relative to its `cwd`."""
    model = find_plugin(spec.backend).for_keys(spec.keys).options_model
    common = anchor_keys(CommonOptions, _without(spec.keys, *model.help()), folder)
    declared = {} if "cwd" in spec.keys else anchor_keys(model, spec.keys, folder)
    return spec.with_keys({**common, **declared})


def redacted(spec: ArmSpec) -> ArmSpec:
    """Return the spec as rows may hold it: as text, with every secret hidden."""
    keys = {key: hide_value(key, value) for key, value in spec.text_keys.items()}
    with suppress(BenchError):  # an unknown backend declares nothing
        model = find_plugin(spec.backend).for_keys(spec.keys).options_model
        keys |= {key: HIDDEN for key in model.keys_with(Role.SECRET) if key in keys}
        keys |= {key: str(redacted(child)) for key, child in child_specs(spec).items()}
    return replace(spec, keys=keys)


def label_of(spec: ArmSpec) -> str:
    """Return the label that the arm would get, even if its spec is invalid."""
    variant = None
    with suppress(BenchError):
        variant = find_plugin(spec.backend).variant_key(spec.keys)
    return str(spec.keys.get("label") or variant or spec.head)

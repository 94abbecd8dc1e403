"""The two applications of `bench serve`. Mistakes show before anything slow is loaded."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from starlette.applications import Starlette

from bench.cascade.protocols import Cascading
from bench.serve.app import create_app
from bench.serve.config import ServerConfig
from bench.serve.gateway import create_gateway
from bench.serve.inference import open_to_answer
from bench.serve.upstream import Upstream
from bench.serve.watching import FolderWatcher
from bench.settings.model import Settings
from bench.workflows.preparing import arm_to_answer
from bench.workflows.serving import load_certified, measured_preamble, record_writer, with_cascade

log = logging.getLogger(__name__)

OpenApp = Callable[[ServerConfig, ExitStack], tuple[Starlette, str]]
"""Loads what a server needs, and gives its application and its name."""


def prepare_gateway(settings: Settings, url: str, fitted: Sequence[Path]) -> OpenApp:
    upstream = Upstream(url)

    def open_app(config: ServerConfig, stack: ExitStack) -> tuple[Starlette, str]:
        folders = FolderWatcher(fitted, partial(load_certified, settings, config.fills))
        stack.callback(folders.close)
        return create_gateway(upstream, folders, config), "a gateway"

    return open_app


def prepare_arm(settings: Settings, fills: Mapping[str, str]) -> OpenApp:
    arm, usual = arm_to_answer(settings)
    records = record_writer(arm, fills)

    def open_app(config: ServerConfig, stack: ExitStack) -> tuple[Starlette, str]:
        backend, name = open_to_answer(arm)
        stack.callback(backend.close)
        engine = backend.describe()
        for warning in engine.warnings if isinstance(backend, Cascading) else ():
            log.warning("%s: %s", arm.label, warning)
        config = replace(
            with_cascade(config, backend),
            model=name,
            description=f"{arm.backend}:{arm.method}",
            # A CPU gains nothing from batching long states. A GPU or a server does.
            max_long=1 if engine.device == "cpu" else max(1, config.max_running // 2),
            usual_questions=records.questions if records else usual,
            records=records,
            preamble=measured_preamble(arm, backend, settings),
        )
        return create_app(backend, config), f"{name} ({config.description})"

    return open_app

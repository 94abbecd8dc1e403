"""`bench serve`."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from bench.cli import options
from bench.cli.messages import show
from bench.core.errors import BenchError
from bench.settings.model import Settings, flag_of

_LISTENING = "Listening"
_LIMITS = "Limits"


@options.with_settings(*options.ARMS, "questions", one_arm=True)
def serve(
    context: Context,
    settings: Settings,
    upstream: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="The provider's base URL. Every request is forwarded there, unless certified "
            "heads are sure of it.",
        ),
    ] = None,
    fitted: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR",
            help="With --upstream: the --output of `bench fit --certify`, which need not exist "
            "yet. Repeatable.",
        ),
    ] = None,
    fill: Annotated[
        list[str] | None,
        Option(
            metavar="FIELD=VALUE",
            help="A fixed value for a field that the arm can't write. Repeatable.",
        ),
    ] = None,
    log: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Append each call, with its text, for `run` and `fit` to read."
        ),
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen.", rich_help_panel=_LISTENING)
    ] = "127.0.0.1",
    port: Annotated[
        int,
        Option(
            metavar="N", min=0, max=65535, help="0 picks a free one.", rich_help_panel=_LISTENING
        ),
    ] = 8000,
    key_env: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The variable that holds the key which clients must send. "
            "Default: BENCH_API_KEY, if it is set.",
            rich_help_panel=_LISTENING,
        ),
    ] = None,
    allow_no_key: Annotated[
        bool,
        Option(
            "--allow-no-key", help="Serve other hosts without a key.", rich_help_panel=_LISTENING
        ),
    ] = False,
    max_running: Annotated[
        int,
        Option(
            metavar="N",
            min=1,
            max=4096,
            help="Requests that the backend gets at once, and so can batch.",
            rich_help_panel=_LIMITS,
        ),
    ] = 16,
    max_fallbacks: Annotated[
        int,
        Option(
            metavar="N",
            min=1,
            max=4096,
            help="Requests that a cascade's fallback gets at once.",
            rich_help_panel=_LIMITS,
        ),
    ] = 64,
    max_waiting: Annotated[
        int,
        Option(metavar="N", min=0, help="The queue's size. More get 429.", rich_help_panel=_LIMITS),
    ] = 256,
    max_body_bytes: Annotated[
        int,
        Option(
            metavar="N",
            min=1,
            help="A larger body gets 413, or is forwarded unread.",
            rich_help_panel=_LIMITS,
        ),
    ] = 4 * 2**20,
    allow_regex: Annotated[
        bool,
        Option(
            "--allow-regex",
            help="Take regex questions. A client's pattern can stall the server.",
            rich_help_panel=_LIMITS,
        ),
    ] = False,
) -> None:
    """Run a gateway in front of a provider, or serve an arm over HTTP."""
    from bench.cli.apps import prepare_arm, prepare_gateway
    from bench.serve.access import read_key
    from bench.serve.call_log import CallLog
    from bench.serve.config import ServerConfig
    from bench.serve.records import parse_fills
    from bench.serve.server import listen, serve_until_signalled, url_of

    config = ServerConfig(
        max_running=max_running,
        max_waiting=max_waiting,
        max_fallbacks=max_fallbacks,
        max_body_bytes=max_body_bytes,
        allow_regex=allow_regex,
        fills=parse_fills(fill or ()),
        key=read_key(key_env),
        any_host=allow_no_key,
    )
    if upstream is not None:
        typed = options.typed_settings(context, settings).keys()
        if unfit := typed - {"device", "threads", "trust_remote_code"}:
            raise BenchError(
                f"{flag_of(min(unfit)).name} is for serving an arm. With --upstream, the "
                "certificate of each --fitted says what is answered."
            )
        open_app = prepare_gateway(settings, upstream, fitted or [])
    elif fitted:
        raise BenchError(
            "--fitted is for a gateway, which needs --upstream URL. "
            "To serve heads alone, give --backend decision,fitted=DIR."
        )
    else:
        open_app = prepare_arm(settings.changed(parallel=max_running), config.fills)
    with ExitStack() as stack:
        # Listening comes first, so that a taken port is found before a large model has loaded.
        allow_remote = config.key is not None or allow_no_key
        listener = stack.enter_context(listen(host, port, allow_remote=allow_remote))
        call_log = stack.enter_context(closing(CallLog(log))) if log else None
        app, name = open_app(replace(config, log=call_log), stack)
        ready = f"Serving {name} at {url_of(listener)} with {'a' if config.key else 'no'} key"
        serve_until_signalled(app, listener, lambda: show(ready))

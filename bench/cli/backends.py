"""`bench backends`"""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from bench.cli import options


def backends(
    name: Annotated[str | None, typer.Argument(help="One backend, to explain its keys.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the backends with their methods and keys, and whether each is ready."""
    from bench.report.listings import backends_document, describe_backends
    from bench.report.terminal import print_document

    listings = describe_backends(name)
    if as_json:
        print(json.dumps([asdict(listing) for listing in listings], indent=2))
    else:
        print_document(backends_document(listings, explain_keys=name is not None))

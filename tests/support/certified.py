"""Invented logs, and heads that `bench fit --certify` has made of them."""

import json
from dataclasses import replace

from traffic_worlds import World
from typer.testing import CliRunner

from bench.cli import app


def write_log(path, calls):
    path.write_text("".join(call.line for call in calls))
    return path


def certify(log, output, *flags, budget="10%"):
    """The command's result. Its text is on one line."""
    words = ["fit", "--task", log, "--certify", budget, "--output", output, "--features", "tfidf"]
    done = CliRunner().invoke(app, [*map(str, words), *flags], catch_exceptions=False)
    done.text = " ".join(done.output.split())
    return done


def figures(log, output, *flags, budget="10%"):
    return json.loads(certify(log, output, "--json", *flags, budget=budget).stdout)["certificate"]


def calls(count, name="plain", seed=0, **fields):
    made = World(name, seed).calls(count)
    return [replace(call, request=call.request | fields) for call in made]


def with_system(call, system):
    messages = [{"role": "system", "content": system}, *call.request["messages"][1:]]
    return replace(call, request=call.request | {"messages": messages})

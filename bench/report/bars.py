"""A System One reply for a terminal: each answer, over bars for its likeliest options."""

import json

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from bench.answers import Answer
from bench.asking import SystemOneReply
from bench.report.text import count, percent, printable

_MAX_BARS = 10
_BAR_WIDTH = 30


def print_reply(reply: SystemOneReply, console: Console) -> None:
    for name, answer in reply["answers"].items():
        heading = (printable(f"{name}: {_value(answer)}"), "bold")
        console.print(Text.assemble(heading, (_remarks(answer), "dim")))
        if not answer.get("x_generated"):
            console.print(_bars(answer))
        console.print()
    footer = printable(reply["model"])
    if not reply.get("x_usage_unknown"):
        usage = reply["usage"]
        footer += f", {count(usage['input_tokens'])} tokens in, {count(usage['output_tokens'])} out"
    console.print(footer, style="dim")


def _value(answer: Answer) -> str:
    match answer["type"]:
        case "noul":
            return "yes" if answer["noul"] >= 0.5 else "no"
        case "score" if answer.get("x_generated"):
            return _level(answer, str(round(answer["score"])))
        case "score":
            return f"{answer['score']:.2f}"
        case "choice":
            return answer["choice"]
        case "regex":
            return answer["regex"]


def _remarks(answer: Answer) -> str:
    if answer.get("x_generated"):
        return "  generated, so no probabilities"
    remarks = [f"confidence {answer['confidence']:.2f}"] if "confidence" in answer else []
    if "x_option_mass" in answer:
        remarks.append(f"option mass {percent(answer['x_option_mass'])}")
    return f"  {', '.join(remarks)}" if remarks else ""


def _bars(answer: Answer) -> Table:
    if answer["type"] == "noul":
        shares = [("yes", answer["noul"]), ("no", 1 - answer["noul"])]
    elif answer["type"] == "score":
        shares = [(_level(answer, key), share) for key, share in answer["probabilities"].items()]
    else:
        shares = sorted(answer["probabilities"].items(), key=lambda pair: -pair[1])
    if len(shares) > _MAX_BARS:
        rest = shares[_MAX_BARS - 1 :]
        shares[_MAX_BARS - 1 :] = [(f"({len(rest)} others)", sum(share for _, share in rest))]
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for label, share in shares:
        bar = ProgressBar(1, share, _BAR_WIDTH, complete_style="cyan", finished_style="cyan")
        grid.add_row(bar, f"{share:6.1%}", Text(printable(label)))
    return grid


def _level(answer: Answer, key: str) -> str:
    level = answer["legend"][key]
    return f"{key} {level if isinstance(level, str) else json.dumps(level, ensure_ascii=False)}"

"""What `bench ask` shows: each answer, over bars for its likeliest options."""

import json

from bench.core.answers import Answer, picked
from bench.report.document import Bars, Section, section
from bench.report.text import count, percent
from bench.serve.inference import SystemOneReply

_MAX_BARS = 10


def reply_document(reply: SystemOneReply) -> list[Section]:
    answers = [
        Bars(f"{name}: {_value(answer)}", _remark(answer), _shares(answer))
        for name, answer in reply["answers"].items()
    ]
    footer = reply["model"]
    if "x_answered_by" in reply:
        footer += f", answered by the {reply['x_answered_by']} arm"
    if not reply.get("x_usage_unknown"):
        usage = reply["usage"]
        footer += f", {count(usage['input_tokens'])} tokens in, {count(usage['output_tokens'])} out"
    return section("", *answers, footer)


def _value(answer: Answer) -> str:
    match answer["type"]:
        case "noul":
            return "yes" if picked(answer) == "true" else "no"
        case "score" if answer.get("x_generated"):
            return _level(answer, str(round(answer["score"])))
        case "score":
            return f"{answer['score']:.2f}"
        case "choice":
            return answer["choice"]
        case _:
            return picked(answer)


def _remark(answer: Answer) -> str:
    if answer.get("x_generated"):
        return "generated, so no probabilities"
    remarks = [f"confidence {answer['confidence']:.2f}"] if "confidence" in answer else []
    if thresholds := answer.get("x_thresholds"):
        remarks.append(f"picked by a threshold of {percent(thresholds[picked(answer)])}")
    if answer.get("x_novel"):
        remarks.append("the state is novel")
    if "x_option_mass" in answer:
        remarks.append(f"option mass {percent(answer['x_option_mass'])}")
    return ", ".join(remarks)


def _shares(answer: Answer) -> list[tuple[str, float]]:
    if answer.get("x_generated"):
        return []
    if answer["type"] == "noul":
        shares = [("yes", answer["noul"]), ("no", 1 - answer["noul"])]
    elif answer["type"] == "score":
        shares = [(_level(answer, key), share) for key, share in answer["probabilities"].items()]
    else:
        shares = sorted(answer["probabilities"].items(), key=lambda pair: -pair[1])
    if len(shares) > _MAX_BARS:
        rest = shares[_MAX_BARS - 1 :]
        shares[_MAX_BARS - 1 :] = [(f"({len(rest)} others)", sum(share for _, share in rest))]
    return shares


def _level(answer: Answer, key: str) -> str:
    level = answer["legend"][key]
    return f"{key} {level if isinstance(level, str) else json.dumps(level, ensure_ascii=False)}"

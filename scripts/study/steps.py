"""What the study measures. Each step is one `bench` command, with a folder of its own."""

from dataclasses import dataclass

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGER_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@dataclass(frozen=True)
class Step:
    name: str
    command: str
    """Without `bench`, the arms and `--results`."""
    arms: tuple[str, ...]
    case: str = ""
    """What one of its cases is, for a reader."""

    @property
    def arguments(self) -> list[str]:
        return [*self.command.split(), *(word for arm in self.arms for word in ("--backend", arm))]

    @property
    def is_sweep(self) -> bool:
        return self.command.startswith("sweep")


def _on_llama_cpp(method: str, model: str = MODEL) -> str:
    return f"{method},gguf=.engines/{model.partition('/')[2]}-f16.gguf"


def _generators(model: str = MODEL) -> tuple[str, ...]:
    """The last joins guidance's fast-forwarding to the engine whose passes cost least."""
    on_llama_cpp = ("llamacpp", "guidance,label=guidance-llama.cpp")
    return ("guidance", "outlines", *(_on_llama_cpp(arm, model) for arm in on_llama_cpp))


_RACE = ("decision", *_generators())
# Each added readout runs on the very layers that some of the generators do.
_ALL = (
    "decision",
    "decision,fast_layers=false,label=decision-plain",
    _on_llama_cpp("llamacpp:readout"),
    *_generators(),
)

TASKS = (
    Step("snips", "run --task snips --limit 40", _ALL, "a short query, one choice of 7"),
    Step("sib200", "run --task sib200 --limit 30", _ALL, "a sentence, one choice of 7"),
    Step("banking77", "run --task banking77 --limit 40", _ALL, "a short query, one choice of 77"),
    Step("cebab", "run --task cebab --limit 16", _ALL, "a short review, 6 questions"),
    Step("nlupp", "run --task nlupp --limit 6", _ALL, "a short message, 40 yes-or-no questions"),
    Step("contractnli", "run --task contractnli --limit 6", _ALL, "a contract, 17 choices of 3"),
)
LOAD = Step("snips-parallel-8", "run --task snips --limit 176 --parallel 8", _RACE)
LARGER = Step(
    "snips-1.7B",
    f"run --task snips --limit 12 --model {LARGER_MODEL}",
    ("decision", *_generators(LARGER_MODEL)),
)
# A record at its best has its questions first, where they stay cached.
_CACHED_RECORDS = (
    "guidance:json,order=options-first,label=json-cached",
    _on_llama_cpp("guidance:json,order=options-first,label=json-cached-llama.cpp"),
)
_CONSTRAINED = ("guidance:regex", "outlines:regex", "guidance:json")
CONSTRAINTS = (
    Step(
        "cebab-constraints",
        "run --task cebab --limit 16",
        ("decision", *_CONSTRAINED, *_CACHED_RECORDS),
    ),
    Step("nlupp-constraints", "run --task nlupp --limit 6", ("decision", *_CACHED_RECORDS)),
)
LETTERS = Step("letters", "run --task cebab --limit 10 --answers letters", _RACE)
TICKETS = Step("tickets", "run --task tickets", ("decision", "guidance"))
BY_QUESTION = (Step("cebab-accuracy", "run --task cebab --limit 100", ("decision",)), TICKETS)
SWEEPS = (
    Step("sweep-questions", "sweep questions --values 1,4,16 --cases 6", _RACE),
    Step("sweep-state-tokens", "sweep state-tokens --values 64,256,1024 --cases 6", _RACE),
)

STEPS = (*TASKS, LOAD, LARGER, *CONSTRAINTS, LETTERS, *BY_QUESTION, *SWEEPS)

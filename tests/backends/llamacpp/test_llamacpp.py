import json
from pathlib import Path

import pytest
from in_process_arms import gguf_path, opened
from tiny_models import SMALL_MODEL, copy_tokenizer

from bench.core.answers import probabilities_of
from bench.core.errors import BenchError, RequestRefusedError
from bench.core.questions import Choice, Noul, Regex, Request
from bench.settings.model import TaskSettings
from bench.tasks import load_task

pytestmark = pytest.mark.engines

# More forks than one forward pass has sequences.
FORKED = Choice(
    criteria={
        f"{tens}{ones}{end}": None for tens in "1234567" for ones in "0123456789" for end in "ab"
    }
)
YES_OR_NO = Request(state="The parcel came early.", questions={"q": Noul(instructions="Late?")})


def tickets(limit):
    return [case.request for case in load_task(TaskSettings(task="tickets", limit=limit)).cases]


@pytest.mark.parametrize("order", ["state-first", "options-first"])
def test_the_readout_is_within_half_a_percent_of_decision(order):
    requests = [*tickets(3), Request(state="Room 42b", questions={"a": FORKED, "b": Noul()})]
    with (
        opened("llamacpp+gguf", method="readout", order=order) as readout,
        opened("decision", method="branch", order=order) as decision,
    ):
        for request in requests:
            ours, theirs = decision.answer(request), readout.answer(request)
            assert (theirs.prompt_hash, theirs.generated_tokens) == (ours.prompt_hash, 0)
            assert theirs.computed_tokens >= theirs.prompt_tokens - theirs.cached_tokens
            for name, answer in theirs.answers.items():
                expected = ours.answers[name]
                assert probabilities_of(answer) == pytest.approx(
                    probabilities_of(expected), abs=5e-3
                )
                assert answer["x_option_mass"] == pytest.approx(expected["x_option_mass"], abs=5e-3)


def test_the_readout_takes_one_pass_and_shows_its_working():
    (request,) = tickets(1)
    with (
        opened("llamacpp+gguf", method="readout") as readout,
        opened("decision", method="branch") as decision,
    ):
        assert readout.answer(request).forward_passes == 1
        expected = decision.diagnose(request)
        for name, evidence in readout.diagnose(request).items():
            assert evidence.option_ids == expected[name].option_ids
            for rule, shares in evidence.probabilities.items():
                assert shares == pytest.approx(expected[name].probabilities[rule], abs=1e-2)
        with pytest.raises(RequestRefusedError, match="regex"):
            readout.answer(Request(state="-", questions={"q": Regex(pattern="a")}))


def test_select_picks_what_llama_cpp_pythons_own_completion_picks():
    from llama_cpp import Llama, LlamaGrammar

    llama = Llama(gguf_path(), flash_attn=True, verbose=False)
    unlikely = Choice(criteria=dict.fromkeys(["ǂzq", "ǁzq", "~~|"]))  # beyond the shortlist
    with opened("llamacpp+gguf", transcript=True) as backend:
        for request in [*tickets(1), Request(state="Hello", questions={"q": unlikely})]:
            prompts = backend.renderer.render(request).values()
            for prompt, exchange in zip(prompts, backend.answer(request).exchanges, strict=True):
                options = (json.dumps(text, ensure_ascii=False) for text in prompt.spellings)
                grammar = LlamaGrammar.from_string(f"root ::= {' | '.join(options)}")
                completion = llama(prompt.ids, grammar=grammar, temperature=0)
                assert exchange.output == completion["choices"][0]["text"]


@pytest.mark.parametrize("method", ["select", "readout", "json"])
def test_a_prompt_beyond_the_context_is_refused(method):
    with opened("llamacpp+gguf", method=method, keys={"n_ctx": "128"}) as backend:
        with pytest.raises(RequestRefusedError, match="holds 128; raise n_ctx="):
            backend.answer(Request(state="word " * 200, questions=YES_OR_NO.questions))
        assert backend.answer(YES_OR_NO).answers["q"]["type"] == "noul"


def test_a_tree_larger_than_the_context_is_read_in_several_passes():
    questions = {
        str(n): Noul(instructions=f"{n}. Is this the room that was booked?") for n in range(9)
    }
    request = Request(state="Room 4", questions=questions)
    with (
        opened("llamacpp+gguf", method="readout", keys={"n_ctx": "96"}) as small,
        opened("llamacpp+gguf", method="readout") as large,
    ):
        pieces, whole = small.answer(request), large.answer(request)
    assert pieces.forward_passes > whole.forward_passes == 1
    for name, answer in pieces.answers.items():
        assert answer["noul"] == pytest.approx(whole.answers[name]["noul"], abs=5e-3)


def test_a_grammar_that_llama_cpp_rejects_is_refused():
    with opened("llamacpp+gguf") as backend, pytest.raises(RequestRefusedError, match="compile"):
        backend.answer(Request(state="-", questions={"q": Regex(pattern="[ab]{5000}")}))


@pytest.mark.parametrize("backend", ["llamacpp", "guidance", "outlines"])
def test_another_vocabulary_stops_the_run(tmp_path, backend):
    copy_tokenizer(tmp_path)
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["yes"], vocabulary["no"] = vocabulary["no"], vocabulary["yes"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(BenchError, match="has a different vocabulary from"):
        opened(backend, str(tmp_path), keys={"gguf": gguf_path()})


def test_other_weights_with_the_same_vocabulary_are_named(tiny_model):
    with opened("llamacpp+gguf", threads=1) as backend:
        same = backend.describe()
    with opened("llamacpp", tiny_model, keys={"gguf": gguf_path()}) as backend:
        other = backend.describe()
    assert (same.model, same.dtype, same.threads, same.warnings) == (SMALL_MODEL, "float16", 1, [])
    assert gguf_path().endswith(other.model)
    assert "is not the model" in other.warnings[0]


def test_a_missing_or_broken_file_is_named(tmp_path):
    file = tmp_path / "model.gguf"
    with pytest.raises(BenchError, match="There is no GGUF file"):
        opened("llamacpp", keys={"gguf": str(file)})
    with Path(gguf_path()).open("rb") as whole:
        file.write_bytes(whole.read(3_000_000))
    with pytest.raises(BenchError, match="can't load"):
        opened("llamacpp", keys={"gguf": str(file)})


def test_a_file_can_be_named_by_its_repository(tmp_path):
    (tmp_path / "linked.gguf").symlink_to(Path(gguf_path()).absolute())
    with opened("llamacpp", keys={"gguf": f"{tmp_path}:linked.gguf"}) as backend:
        assert backend.describe().dtype == "float16"

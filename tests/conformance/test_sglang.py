"""Against the real SGLang: its own frontend, its System One route, and replies kept for replay."""

import json
import os
import subprocess

import httpx
import pytest
from engine_servers import SGLANG_ENV
from scipy.special import softmax
from sglang_recording import RECORDING, ask_recorded_arms, recorded, replay
from stub_server import Raw, opened, stub_server

from bench.arms.parsing import parse_arms
from bench.core.answers import picked, probabilities_of
from bench.prompt import Renderer

pytestmark = pytest.mark.sglang

FRONTEND = """
import json, sys
import sglang

@sglang.function
def choose(s, prompt, choices):
    s += prompt
    s += sglang.select("answer", choices=choices)

endpoint = sglang.RuntimeEndpoint(sys.argv[1])
states = [choose.run(*asked, backend=endpoint) for asked in json.load(sys.stdin)]
means = [state.get_meta_info("answer")["normalized_prompt_logprobs"] for state in states]
print(json.dumps([[state["answer"] for state in states], means]))
"""


def test_select_picks_what_the_frontend_picks(sglang, small_model, tickets):
    spec = f"sglang:select,url={sglang}"
    renderer = Renderer(parse_arms([spec], model=small_model)[0])
    asked, ours, shares = [], [], []
    with opened(spec, model=small_model) as backend:
        for request in tickets:
            answers = backend.answer(request).answers
            for name, prompt in renderer.render(request).items():
                asked.append([prompt.text, prompt.spellings])
                options = request.questions[name].options
                ours.append(prompt.spellings[options.index(picked(answers[name]))])
                shares.append(list(probabilities_of(answers[name]).values()))

    done = subprocess.run(
        [os.environ["BENCH_TEST_SERVER_PYTHON"], "-P", "-c", FRONTEND, sglang],
        input=json.dumps(asked),
        env=os.environ | SGLANG_ENV,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    theirs, means = json.loads(done.stdout.splitlines()[-1])
    assert ours == theirs
    for row_shares, scores in zip(shares, means, strict=True):
        assert row_shares == pytest.approx(softmax(scores), abs=1e-3)


@pytest.mark.parametrize("spec", ["systemone,url={}", "openai:json,cache=cold,url={}"])
def test_its_other_routes_serve_as_arms(spec, sglang, tickets):
    with opened(spec.format(sglang)) as backend:
        reply = backend.answer(tickets[0])
    assert reply.answers.keys() == tickets[0].questions.keys()
    assert reply.prompt_tokens > 0


def test_the_recorded_replies_are_still_what_it_says(sglang, small_model, tmp_path):
    """BENCH_RECORD=1 writes the recording anew."""
    exchanges = []

    def relay(call):
        with httpx.Client(timeout=600, trust_env=False) as client:
            reply = client.request(call.method, sglang + call.path, json=call.body)
        exchanges.append(recorded(call, reply.json()))
        return Raw(reply.status_code, reply.content)

    with stub_server(relay) as server:
        answers = ask_recorded_arms(server.url, small_model, tmp_path)
    if os.environ.get("BENCH_RECORD"):
        RECORDING.write_text("".join(json.dumps(exchange) + "\n" for exchange in exchanges))

    with stub_server(replay()) as server:
        replayed = ask_recorded_arms(server.url, small_model, tmp_path)
    for method, reply in answers.items():
        assert list(map(picked, reply.answers.values())) == list(
            map(picked, replayed[method].answers.values())
        )

"""`embed`, on the real default encoder, and what a run does with the questions that it declines."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tiny_encoders import MINILM, save_tiny_encoder

import bench
from bench.core.errors import BenchError, RequestRefusedError
from bench.results.store import Results
from bench.settings.model import TaskSettings
from bench.tasks import load_task
from bench_backends.embed.scope import declined
from bench_backends.encoders.cache import cached_export

TOPIC = {"topic": bench.Choice(criteria={"PlayMusic": None, "get_weather": None, "x7": "banking"})}


@pytest.fixture(scope="module")
def embed():
    with bench.load("embed", model="not/an-encoder", parallel=4) as loaded:
        yield loaded


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_picks_by_name_or_description_with_its_own_model(embed):
    states = {"put on some jazz": "PlayMusic", "will it rain": "get_weather", "my overdraft": "x7"}
    for state, option in states.items():
        reply = embed.ask(state, TOPIC)
        assert (reply["model"], reply["answers"]["topic"]["choice"]) == (MINILM, option)
    for unread in (" ", "आज मौसम कैसा रहेगा"):
        assert embed.ask(unread, TOPIC)["answers"]["topic"]["confidence"] < 0.01


def test_its_confidence_is_about_its_accuracy():
    task = [
        {"state": case.request.state, "questions": {"queue": case.request.questions["queue"]}}
        | {"gold": {"queue": case.gold["queue"]}}
        for case in load_task(TaskSettings()).cases
    ]
    found = bench.run(["embed"], task=task)
    [run] = Results("results/results.jsonl").select()
    tops = [max(case.answers["queue"]["probabilities"].values()) for case in run.cases]
    assert found.arms["embed"].accuracy > 0.75
    assert np.mean(tops) == pytest.approx(found.arms["embed"].accuracy, abs=0.1)


def test_neighbours_change_no_answer(embed):
    states = [f"play {'a very ' * count} loud song" for count in range(12)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda state: embed.ask(state, TOPIC), states))
    assert together == [embed.ask(state, TOPIC) for state in states]


def test_the_end_of_a_long_state_is_read(embed):
    state = "and so on " * 100 + "rain wind snow forecast temperature " * 200
    reply = embed.ask(state, TOPIC)
    assert reply["answers"]["topic"]["choice"] == "get_weather"
    assert reply["usage"]["input_tokens"] > 1300
    with pytest.raises(RequestRefusedError, match="longer than 200,000"):
        embed.ask("a " * 200_000, TOPIC)


@pytest.mark.engines
def test_another_model_keeps_its_pooling_and_prompt(tiny_encoder):
    from sentence_transformers import SentenceTransformer

    export, state = cached_export(tiny_encoder, None, False), "Where is my parcel?"
    found = export.open("float32").encode([state])[0, : export.width]
    expected = SentenceTransformer(tiny_encoder).encode(state, normalize_embeddings=True)
    assert found == pytest.approx(expected, abs=1e-4)
    assert "[SEP]" not in export.open("int8").tokenizer.encode("a [SEP] b").tokens[:-1]


@pytest.mark.parametrize(
    "question",
    [
        bench.Noul(instructions="Is it urgent?"),
        bench.Score(criteria=["calm", "angry"]),
        bench.Choice(criteria=dict.fromkeys(["Positive", "Negative", "unknown"])),
        bench.Choice(criteria={"low": "can wait", "very_high": "now"}),
        *(
            bench.Choice(criteria=dict.fromkeys(options.split(",")))
            for options in (
                *("P0,P1,other", "refund,no_refund", "ja,nein", "Q_A,Q_B"),
                *("gpt-4o-mini,claude-opus", "one star,two stars,three stars"),
            )
        ),
    ],
)
def test_it_never_guesses_at_what_needs_the_question(embed, question):
    with pytest.raises(RequestRefusedError, match="embed can't answer 'q'"):
        embed.ask("now", {"q": question})


def test_options_that_two_questions_share_tell_neither_apart():
    cities = bench.Choice(criteria=dict.fromkeys(["Oslo", "Rome"]))
    assert list(declined({"from": cities, "to": cities, **TOPIC})) == ["from", "to"]


def test_other_arms_are_asked_everything_and_only_equal_work_is_compared():
    def rules(request):
        return {"queue": "billing", "refund": False, "anger": 0}

    found = bench.run(["embed", rules], task="tickets", limit=20)
    assert [row.questions for row in found.arms.values()] == [20, 60]
    [pair], (ours, theirs) = found.figures["pairs"], found.figures["arms"]
    assert (pair["speedup"], pair["saved_ms"], pair["fallback"]) == (None, None, None)
    assert ours["gold"]["labelled"] == theirs["gold"]["labelled"] == pair["questions"] == 20
    verdict = bench.compare(baseline="rules", max_accuracy_drop=50).figures["pairs"][0]["switch"]
    assert (verdict["answer"], verdict["obstacle"]) == ("not enough data", "unequal work")


def test_a_run_in_which_it_could_answer_nothing_is_refused():
    with pytest.raises(BenchError, match=r"embed can't answer 'q' \(it answers only choices"):
        bench.run(["embed"], task=[{"state": "a"}], questions={"q": bench.Noul()})
    with pytest.raises(BenchError, match="embed can't answer 'refund'"):
        bench.run(["cascade,first=embed,fallback=decision,threshold=0.9"], task="tickets")


def test_the_one_sentence_that_names_a_topic_decides(embed):
    story = "My aunt painted the fence green. After lunch a colleague baked some bread. " * 8
    for cue, option in {"Will it rain?": "get_weather", "Put on some jazz.": "PlayMusic"}.items():
        assert embed.ask(story + cue, TOPIC)["answers"]["topic"]["choice"] == option


def test_an_unread_clause_makes_a_state_novel(embed):
    ends = {" เบรกไม่ทำงาน": True, "🎷": None, " at the café": None}
    for end, is_novel in ends.items():
        assert embed.ask(f"put on jazz{end}", TOPIC)["answers"]["topic"].get("x_novel") is is_novel


@pytest.mark.engines
def test_the_prompt_opens_every_window_and_no_other_line(tmp_path):
    encoder = save_tiny_encoder(tmp_path, prompt="Topic: ", added_tokens=["\n"])
    opened = cached_export(encoder, None, False).open("float32")
    pieces = opened.pieces("\n".join(f"line {number}" for number in range(40)))
    windows = [list(map(opened.tokenizer.id_to_token, ids)) for ids in pieces]
    assert {tuple(tokens[:3]) for tokens in windows} == {("[CLS]", "topic", ":")}
    read = [token for tokens in windows for token in tokens[3:-1] if token not in ("\n", "line")]
    assert read == list(map(str, range(40)))


@pytest.mark.engines
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("modules.json", '.Transformer"', '.StaticEmbedding"', "static model"),
        ("1_Pooling/config.json", "true", "false", "include_prompt=False"),
        ("config.json", "30522", "30522000", "2 GB"),
    ],
)
def test_what_cannot_be_exported_is_refused_without_its_weights(
    tiny_encoder, file, old, new, cause
):
    shutil.copytree(tiny_encoder, "other", ignore=shutil.ignore_patterns("*.safetensors"))
    Path("other", file).write_text(Path("other", file).read_text().replace(old, new))
    with pytest.raises(BenchError, match=rf"\A[^\n]*{cause}[^\n]*\Z"):
        cached_export("other", None, False)

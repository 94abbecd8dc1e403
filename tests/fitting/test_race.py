"""`bench fit` on TF-IDF and real sentence encoders: the race, novelty, and the folder."""

import inspect
import json
import random
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace
from zlib import crc32

import numpy as np
import pytest
from safetensors.numpy import load_file
from tiny_encoders import MINILM

import bench
from bench.arms.contract import Arm
from bench.core.answers import picked, probabilities_of
from bench.core.confidence import request_confidence
from bench.core.errors import BenchError
from bench.fitting import folder as store
from bench.fitting import race
from bench.fitting.features import Corpus, open_features
from bench.settings.model import TaskSettings
from bench.tasks import load_task

FOREIGN = "У меня украли карту, заблокируйте её"  # noqa: RUF001
TICKET = "I was charged twice on my last invoice."


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fits")
    return {
        kind: bench.fit("tickets-train", output=folder / kind, **flags)
        for kind, flags in {"tfidf": {"features": "tfidf"}, "embed": {"encoder": MINILM}}.items()
    }


def invented(count, label, seed=0):
    """Cases of made-up words. `label` gives a case's telling word and its gold."""
    draw = random.Random(seed)
    words = ["".join(draw.choices("bdfgklmnprstaeiou", k=6)) for _ in range(300)]
    return [
        {"state": " ".join([*draw.sample(words, 6), word]), "gold": {"q": gold}, **more}
        for word, gold, more in (label(index, draw) for index in range(count))
    ]


def test_the_race_gives_each_candidates_figures_and_keeps_an_encoder(heads):
    entries = heads["embed"].figures["race"]
    assert [entry["dtype"] for entry in entries] == [None, "int8", "float32"]
    assert all(entry["latency_ms"] > 0 and entry["score"] > 0.7 for entry in entries)
    assert [entry["features"] for entry in entries if entry["kept"]] == ["embed"]


def test_tf_idf_wins_where_it_is_as_good_and_no_language_model_is_tried(monkeypatch):
    monkeypatch.setattr(race, "ENCODERS", (MINILM,))
    monkeypatch.setattr(race, "MULTILINGUAL", "no/such-encoder")
    cases = invented(90, lambda index, _: (["kitten", "tractor"][index % 2], index % 2 == 0, {}))
    found = bench.fit(cases, questions={"q": bench.Noul()})
    assert "with TF-IDF" in str(found)
    assert "layers were not tried" in str(found)
    assert "Can't load the encoder no/such-encoder" in str(found)


def test_without_onnx_a_cached_encoder_drops_out_and_tf_idf_is_kept(heads, monkeypatch):
    monkeypatch.setattr(race, "ENCODERS", (MINILM,))  # `heads` has left it in the cache
    monkeypatch.setitem(sys.modules, "onnx", None)
    cases = invented(90, lambda index, _: (["kitten", "tractor"][index % 2], index % 2 == 0, {}))
    found = bench.fit(cases, questions={"q": bench.Noul()})
    assert len(found.figures["race"]) == 1
    assert "with TF-IDF" in str(found)
    assert "Sentence encoders could not be tried" in str(found)
    arm = Arm(backend="decision", method="fitted", label="", model=MINILM)
    with pytest.raises(BenchError, match="needs onnx, which the slim install lacks"):
        open_features("embed", arm, Corpus())


def test_the_fastest_is_kept_unless_the_labels_show_it_to_be_worse(monkeypatch):
    monkeypatch.setattr(race, "advantage", lambda *_: SimpleNamespace(is_clear=True))

    def kept(*figures):
        candidates = [
            SimpleNamespace(score=score, latency_ms=ms, held_out={}) for score, ms in figures
        ]
        return candidates.index(race.fastest_of_the_best(candidates))

    assert kept((0.842, 2), (0.85, 60)) == 0
    assert kept((0.83, 2), (0.85, 60)) == 1
    assert kept((0.985, 0.2), (0.993, 2)) == 1


def test_an_english_encoder_knows_what_it_cannot_read():
    encoder = open_features("embed", Arm(backend="", method="", label="", model=MINILM), Corpus())
    german = "Meine Bestellung ist immer noch nicht angekommen"
    assert encoder.unreadable([FOREIGN, german, "我的包裹还没到", TICKET]) == 0.75


@pytest.mark.parametrize("kind", ["tfidf", "embed"])
def test_a_state_unlike_any_learned_claims_no_confidence(heads, kind):
    with bench.load(heads[kind].backend) as loaded:
        usual = loaded.ask(TICKET)["answers"]["queue"]
        assert (usual["choice"], "x_novel" in usual) == ("billing", False)
        for state in ("", FOREIGN, "Photosynthesis converts sunlight into glucose"):
            answers = loaded.ask(state)["answers"]
            assert all(answer["x_novel"] for answer in answers.values())
            assert answers["queue"]["confidence"] < 0.01
            assert answers["refund"]["noul"] == pytest.approx(0.5, abs=0.01)
    found = bench.run([heads[kind].backend], task="tickets")
    assert (found.arms["fitted"].novel_share or 0) < 0.15
    odd = [{"state": FOREIGN}, {"state": TICKET}]
    questions = store.read_manifest(Path(heads[kind].figures["output"])).questions
    found = bench.run([heads[kind].backend], task=odd, questions=questions)
    assert found.figures["arms"][0]["novel_share"] == 0.5


def test_tf_idf_keeps_no_word(heads):
    files = Path(heads["tfidf"].figures["output"]).iterdir()
    assert not any(b"password" in file.read_bytes() for file in files)


def test_an_encoders_folder_answers_without_torch_and_as_the_manual_shows(heads):
    shutil.copytree(heads["embed"].figures["output"], "fitted")
    page = (Path(__file__).parents[2] / "docs" / "fit.md").read_text()
    [lines] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    check = """
import sys
assert "bench" not in sys.modules
import bench
from bench.core.answers import picked
with bench.load("decision,fitted=fitted") as heads:
    for state in ("My parcel has not come.", "The app crashes at login. " * 90):
        ours = {name: picked(answer) for name, answer in heads.ask(state)["answers"].items()}
        assert ours == ask(state), (ours, ask(state))
assert not {"torch", "transformers", "huggingface_hub", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-P", "-c", lines + check], check=True)


def test_a_machine_that_computes_otherwise_says_so(heads, monkeypatch):
    from bench_backends.encoders.encoder import Encoder

    encode = Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *given: 1.2 * encode(*given))
    found = bench.run([heads["embed"].backend], task="tickets", limit=2)
    assert "computes the encoder" in found.arms["fitted"].engine.warnings[0]


@pytest.mark.engines
def test_an_option_with_no_labels_is_picked_by_its_text():
    cases = load_task(TaskSettings(task="tickets-train")).cases
    question = {"queue": cases[0].request.questions["queue"]}
    taught = [
        {"state": case.request.state, "gold": {"queue": case.gold["queue"]}}
        for case in cases[:80]
        if case.gold["queue"] != "billing"
    ]
    found = bench.fit(taught, questions=question, encoder=MINILM)
    untaught = [case.request.state for case in cases if case.gold["queue"] == "billing"]
    with bench.load(found.backend) as loaded:
        picks = [loaded.ask(state)["answers"]["queue"]["choice"] for state in untaught]
    assert picks.count("billing") > 0.4 * len(picks)


def test_a_rare_yes_is_tuned_and_judged_by_f1():
    def label(index, draw):
        is_yes = index % 30 == 0
        return "fraud" if draw.random() < (0.8 if is_yes else 0.05) else "", is_yes, {}

    found = bench.fit(invented(1500, label), questions={"q": bench.Noul()}, features="tfidf")
    assert "F1 of the rare answers is" in str(found)
    assert found.figures["score"] == pytest.approx(found.figures["overall"]["f1"])
    assert found.figures["score"] > 0.3  # the best possible is 0.49


def test_traffic_that_changes_is_tested_on_its_newest_cases():
    def label(index, _):
        word = f"{['kitten', 'tractor'][index % 2]}" if index < 240 else ["zu", "qi"][index % 2]
        return word, index % 2 == 0, {"created_at": 1_700_000_000 + 3600 * index}

    found = bench.fit(invented(300, label), questions={"q": bench.Noul()}, features="tfidf")
    newest = found.figures["newest"]
    assert (newest["cases"], newest["score"] < 0.7, newest["is_worse"]) == (60, True, True)
    assert "Expect less on new traffic" in str(found)


@pytest.mark.engines
def test_fine_tuning_is_judged_on_cases_that_it_did_not_train_on(tiny_encoder, monkeypatch):
    from bench_backends.heads.sentence import SentenceFeatures

    trained_on, finetuned = [], SentenceFeatures.finetuned

    def counted(features, states, *rest):
        trained_on.append(len(states))
        return finetuned(features, states, *rest)

    monkeypatch.setattr(SentenceFeatures, "finetuned", counted)
    cases = invented(100, lambda index, draw: ("", draw.random() < 0.5, {}))
    found = bench.fit(cases, questions={"q": bench.Noul()}, encoder=tiny_encoder, finetune=True)
    assert (trained_on, found.figures["tested_cases"]) == ([80, 100], 20)
    with bench.load(found.backend) as loaded:
        yeses = np.array([loaded.ask(case["state"])["answers"]["q"]["noul"] for case in cases])
    assert np.abs(yeses - 0.5).mean() < 0.3  # the labels are noise, however well it learned them
    assert json.loads(Path("fitted/fitted.json").read_text())["features"] == "embed"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"features": "tfidf", "finetune": True}, "Drop --features tfidf"),
        ({"features": "layers", "encoder": MINILM}, "Drop --encoder"),
        ({"finetune": True, "limit": 20}, "at least 50"),
    ],
)
def test_flags_that_cannot_hold_are_refused(flags, cause):
    with pytest.raises(BenchError, match=cause):
        bench.fit("tickets-train", **flags)


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda text: {"channel": "mobile app", "plan": {"tier": "gold"}, "body": text},
        lambda text: f"{text}\n\nKind regards. This email is confidential.",
    ],
)
def test_what_all_states_share_hides_no_novel_one(wrapped):
    task = load_task(TaskSettings(task="tickets-train", limit=120))
    cases = [{"state": wrapped(case.request.state), "gold": case.gold} for case in task.cases]
    found = bench.fit(cases, questions=task.questions, features="tfidf")
    with bench.load(found.backend) as loaded:
        answers = [loaded.ask(wrapped(text))["answers"] for text in (TICKET, "", FOREIGN)]
    assert [answer["queue"].get("x_novel") for answer in answers] == [None, True, True]


def test_a_cascades_own_answers_teach_nothing(heads):
    def teacher(request):
        return {
            "queue": "sales" if "?" in request["state"] else "billing",
            "refund": False,
            "anger": 0,
        }

    Path("teacher.py").write_text(textwrap.dedent(inspect.getsource(teacher)))
    children = f'first="{heads["tfidf"].backend}",fallback="python,target=teacher.py:teacher"'
    row = bench.run([f"cascade,{children},threshold=0.6"], task="tickets").arms["cascade"]
    found = bench.fit(labels="cascade", features="tfidf")
    assert 0 < found.figures["cases"] == round(row.fallback_share * row.cases) < row.cases


@pytest.mark.parametrize("kind", ["tfidf", "embed"])
def test_a_state_with_an_unread_clause_is_novel_but_a_stray_symbol_is_not(heads, kind):
    ends = {" เบรกไม่ทำงาน": True, f" {FOREIGN}": True, " 火事": True, " Thanks👍": None}
    with bench.load(heads[kind].backend) as loaded:
        assert {
            end: loaded.ask(TICKET + end)["answers"]["refund"].get("x_novel") for end in ends
        } == ends


@pytest.mark.engines
def test_a_state_far_longer_than_the_labelled_ones_is_novel_to_an_encoder():
    cases = invented(60, lambda index, _: (["kitten", "tractor"][index % 2], index % 2 == 0, {}))
    found = bench.fit(cases, questions={"q": bench.Noul()}, features="embed", encoder=MINILM)
    with bench.load(found.backend) as loaded:
        answers = [loaded.ask(f"{cases[0]['state']}. " * n)["answers"]["q"] for n in (1, 30)]
    assert [answer.get("x_novel") for answer in answers] == [None, True]


@pytest.mark.engines
def test_symbols_that_decide_the_labels_make_a_state_novel():
    cases = invented(60, lambda index, _: ("😍😡"[index % 2], index % 2 == 0, {}))
    found = bench.fit(cases, questions={"q": bench.Noul()}, encoder=MINILM)
    assert "can't read emoji" in str(found)
    assert "TF-IDF did far better" in str(found)
    with bench.load(found.backend) as loaded:
        assert loaded.ask(cases[0]["state"])["answers"]["q"]["x_novel"]


@pytest.mark.engines
def test_one_sentence_of_a_long_state_decides():
    draw = random.Random(0)
    people = ["My great-aunt from the north", "A friend of my grandfather", "Our youngest cousin"]
    deeds = ["baked bread for the whole village", "read a long novel", "swam across the lake"]
    task = load_task(TaskSettings(task="tickets-train", limit=40))

    def story():
        return " ".join(f"{draw.choice(people)} {draw.choice(deeds)} today." for _ in range(6))

    long = [
        {"state": f"{story()} {case.request.state}", "gold": {"queue": case.gold["queue"]}}
        for case in task.cases
    ]
    found = bench.fit(long, questions={"queue": task.questions["queue"]}, encoder=MINILM)
    [whole] = [entry for entry in found.figures["race"][1:] if not entry["by_sentence"]]
    assert found.figures["score"] > whole["score"] + 0.1
    with bench.load(found.backend) as loaded:
        assert loaded.ask(f"{TICKET} {story()}")["answers"]["queue"]["choice"] == "billing"


def test_tf_idf_keeps_no_rare_term_and_no_long_number():
    cases = invented(60, lambda index, _: (["kitten", "tractor"][index % 2], index % 2 == 0, {}))
    for case in cases[:3]:
        case["state"] += " xyzzy"
    for case in cases[3:13]:
        case["state"] += " 4111 5892-7736 0264"
    for case in cases[13:23]:
        case["state"] += " > key AKIAZQ8XWV7KPLM3 of marisol@example.org"
    cases += [cases[0] | {"state": f"{cases[0]['state']} #{number}"} for number in range(9)]
    bench.fit(cases, questions={"q": bench.Noul()}, features="tfidf")
    terms = load_file(next(Path("fitted").glob("terms-*")))["terms"]
    runs = ["kitt", "xyzz", "4111", "892-7", "0264", "akia", "kplm", "maris"]
    assert [run for run in runs if crc32(run.encode()) in terms] == ["kitt"]


@pytest.mark.parametrize(
    ("question", "rare", "usual"),
    [
        (bench.Noul(), True, False),
        (bench.Choice(criteria=dict.fromkeys("ab")), "b", "a"),
        (bench.Score(criteria=["low", "high"]), "high", "low"),
    ],
)
def test_a_rare_answer_keeps_its_probability_and_is_picked_at_a_threshold(question, rare, usual):
    def label(index, draw):
        is_rare = index % 20 == 0
        word = "fraud" if draw.random() < (0.8 if is_rare else 0.1) else ""
        return word, rare if is_rare else usual, {}

    cases = invented(1000, label)
    found = bench.fit(cases[:600], questions={"q": question}, features="tfidf")
    option = {True: "true", "b": "b", "high": "1"}[rare]
    with bench.load(found.backend) as loaded:
        answers = [loaded.ask(case["state"])["answers"]["q"] for case in cases[600:]]
    answers = [answer for answer in answers if "x_novel" not in answer]
    shares = np.array([probabilities_of(answer)[option] for answer in answers])
    is_picked = np.array([picked(answer) == option for answer in answers])
    assert shares.mean() == pytest.approx(0.05, abs=0.02)
    assert (is_picked == (shares >= answers[0]["x_thresholds"][option])).all()
    assert is_picked.sum() > 2 * (shares > 0.5).sum()
    assert request_confidence({"q": answers[is_picked.argmax()]}) == shares[is_picked.argmax()]


def test_heads_of_format_2_still_answer_as_they_did():
    stored = Path(__file__).with_name("format-2")
    expected = {"stolen card here": 0.9654841, "my bag late": 0.0809641}
    with bench.load(f"decision,fitted={stored}") as loaded:
        for state, noul in expected.items():
            answer = loaded.ask(state)["answers"]["fraud"]
            assert answer == {"type": "noul", "noul": pytest.approx(noul, abs=1e-6)}
        assert loaded.ask("zzz")["answers"]["fraud"]["noul"] == pytest.approx(0.4975, abs=1e-6)
        assert "x_novel" not in loaded.ask("stolen card here crèmé")["answers"]["fraud"]


@pytest.mark.engines
def test_tf_idf_is_fitted_and_served_without_heavy_libraries():
    code = """
import sys
class Slim:
    def find_spec(self, name, *_):
        if name in ("torch", "transformers", "matplotlib", "pyarrow"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Slim())
from bench.cli import app
app("fit --task tickets-train --features tfidf".split(), standalone_mode=False)
app("ask --task tickets --backend decision,fitted=fitted --output a.csv".split())
"""
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def test_an_encoder_says_that_it_runs_on_the_cpu(heads, caplog):
    for arm in ("embed", heads["embed"].backend):
        bench.load(arm, device="cuda").close()
    assert caplog.text.count("runs only on the CPU, so it does not use cuda") == 2

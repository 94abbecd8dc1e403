"""`bench fit` and the arm that it makes, on a tiny language model's layers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from probe_backend import register
from tiny_models import HYBRID, SHARING, save_tiny_model
from tracked_runs import invoke

import bench
from bench.core.answers import picked
from bench.core.copies import is_near_copy
from bench.core.errors import BenchError, RequestRefusedError
from bench.fitting import folder as store
from bench.fitting import labels
from bench.results.store import Results
from bench.settings.model import TaskSettings
from bench.tasks import load_task
from bench.tasks.readers.labelling import Sheets
from bench.workflows import fit

QUESTIONS = {
    "pet": {"type": "choice", "criteria": {"cat": None, "dog": None, "eel": None}},
    "loud": {"type": "noul", "instructions": "Is it loud?"},
}


def in_letters(number):
    """With digits, the cases would be near-copies of each other."""
    return str(number).translate(str.maketrans("0123456789", "fhjkqvwxyz"))


def pets(numbers):
    return [
        {
            "id": str(index),
            "state": f"{pet} {pet} {pet} number {in_letters(index)}" + " BANG BANG" * (index % 2),
            "gold": {"pet": pet, "loud": index % 2 == 1},
        }
        for index in numbers
        for pet in [["cat", "dog", "eel"][index % 3]]
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("deep"), num_hidden_layers=8)


@pytest.fixture(scope="module")
def fitted(model, tmp_path_factory):
    output = tmp_path_factory.mktemp("fit") / "heads"
    return bench.fit(pets(range(60)), questions=QUESTIONS, model=model, output=output)


@pytest.fixture
def folder(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(fitted.figures["output"], "copy"))


def test_it_learns_and_says_that_tf_idf_is_as_good(fitted):
    assert fitted.figures["overall"]["accuracy"] > 0.95
    assert fitted.figures["depth"] < fitted.figures["layers"] / 2
    assert "TF-IDF did at least as well" in str(fitted)


def test_the_folder_holds_no_state_and_no_pickle(folder):
    manifest, weights = sorted(folder.iterdir())
    assert (manifest.name, weights.suffix) == ("fitted.json", ".safetensors")
    assert b"number" not in manifest.read_bytes() + weights.read_bytes()


def test_run_finds_the_model_and_leaves_out_what_was_fitted_on(folder, model, caplog):
    cases = pets(range(50, 80))
    cases[0]["state"] = cases[0]["state"].upper().replace(" ", "  ")
    with caplog.at_level("INFO", "bench"):
        arms = ["decision,fitted=copy", f"decision,model={model}"]
        found = bench.run(arms, task=cases, questions=QUESTIONS)
    assert "skips 10 of 30 cases, because they or near-copies of them were learned" in caplog.text
    assert [row.cases for row in found.arms.values()] == [20, 20]
    assert found.arms["fitted"].accuracy > 0.95
    assert found.arms["fitted"].settings.files["fitted"]
    assert "fitted learned from 120 labels, which favours it" in str(found)
    assert [arm["fitted_labels"] for arm in found.figures["arms"]] == [120, None]
    assert found.figures["pairs"][0]["same_prompt"] is False
    assert set(found.disagreements().cause) == {"fitted head"}


def test_one_file_serves_when_some_of_it_is_held_out(folder, model):
    task = {"task": pets(range(60)), "questions": QUESTIONS}
    with pytest.raises(BenchError, match=r"none is left to score.*--hold-out"):
        bench.run(["decision,fitted=copy"], **task)
    again = bench.fit(**task, model=model, output=folder, hold_out="25%")
    assert (again.figures["cases"], len(list(folder.iterdir()))) == (45, 2)
    assert bench.run([again.backend], **task).arms["fitted"].cases == 15


def test_batches_and_the_order_of_options_change_nothing(folder):
    states = ["", *(f"dog {'and a cat ' * index}" for index in range(12))]
    turned = {"pet": bench.Choice(criteria=dict.fromkeys(["eel", "dog", "cat"]))}
    with bench.load("decision,fitted=copy", parallel=8) as heads, ThreadPoolExecutor(8) as pool:
        alone = [heads.ask(state)["answers"]["pet"] for state in states]
        together = pool.map(lambda state: heads.ask(state, turned)["answers"]["pet"], states)
        for one, other in zip(alone, together, strict=True):
            assert one["probabilities"] == pytest.approx(other["probabilities"], abs=1e-4)
        layers = heads._backend._features._features.weights.model.layers
        assert len(layers) == store.read_manifest(folder).depth


@pytest.mark.engines
@pytest.mark.parametrize("keys", ["dtype=bfloat16", "stock=true", "cwd=."])
def test_other_ways_to_run_the_model_give_the_same_answers(folder, keys):
    done = invoke(
        "ask", "--backend", f"decision,fitted=copy,{keys}", "--state", "eel eel eel number 2"
    )
    assert [picked(load) for load in json.loads(done.stdout)["answers"].values()] == [
        "eel",
        "false",
    ]


@pytest.mark.parametrize(
    ("questions", "cause"),
    [
        (
            {"loud": {"type": "noul", "instructions": "Is it quiet?"}},
            "instructions of 'loud' changed",
        ),
        ({"pet": {"type": "choice", "criteria": {"cat": None}}}, "options of 'pet' changed"),
        ({"wet": {"type": "noul"}}, "no head for 'wet'"),
    ],
)
def test_another_question_is_never_guessed(folder, questions, cause):
    with (
        bench.load("decision,fitted=copy") as heads,
        pytest.raises(RequestRefusedError, match=cause),
    ):
        heads.ask("cat", questions)
    with pytest.raises(BenchError, match=cause):
        bench.run(["decision,fitted=copy"], task=[{"state": "cat"}], questions=questions)


def test_a_question_without_a_head_is_skipped_openly(folder):
    more = QUESTIONS | {"wet": {"type": "noul"}}
    bench.run(["decision,fitted=copy"], task=pets([70]), questions=more)
    [run] = Results("results/results.jsonl").select()
    assert (run.header.skipped_questions, list(run.cases[0].answers)) == (["wet"], ["pet", "loud"])


def test_a_model_is_known_by_its_weights_and_not_its_name(folder, model, tiny_model, tmp_path):
    bench.load("decision,fitted=copy", model=shutil.copytree(model, tmp_path / "moved")).close()
    twin = save_tiny_model(tmp_path / "twin", num_hidden_layers=8, vary_vectors=True)
    for other in (twin, tiny_model):
        with pytest.raises(BenchError, match="was fitted on"):
            bench.load("decision,fitted=copy", model=other)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("*.json", lambda content: content[:99], "is damaged"),
        (
            "*.json",
            lambda content: content.replace(b'"format": 3', b'"format": 4'),
            "later release",
        ),
        (
            "*.json",
            lambda content: content.replace(b'"cat": null,', b""),
            "not those of the weights",
        ),
        ("*.safetensors", lambda content: content[:-1] + b"x", "is damaged"),
    ],
)
def test_a_damaged_folder_is_refused(folder, file, change, cause):
    [path] = folder.glob(file)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(BenchError, match=cause):
        bench.load("decision,fitted=copy")


def test_a_folder_of_something_else_is_left_alone(folder, model):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(BenchError, match=r"notes\.txt"):
        bench.fit(pets(range(9)), questions=QUESTIONS, model=model, output=folder)


def test_a_failed_write_keeps_the_earlier_heads(folder, model, monkeypatch):
    before, replace = {file: file.read_bytes() for file in folder.iterdir()}, Path.replace

    def disk_full(file, target):
        if target.suffix == ".json":
            raise OSError(28, "No space left on device")
        return replace(file, target)

    monkeypatch.setattr(Path, "replace", disk_full)
    with pytest.raises(BenchError, match="No space"):
        bench.fit(pets(range(9)), questions=QUESTIONS, model=model, output=folder)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ([{"state": "a"}], "no labels"),
        (pets([0, 6]), "all its labels are the same"),
        ("", "--task"),
    ],
)
def test_labels_that_teach_nothing(folder, cases, cause):
    with pytest.raises(BenchError, match=cause):
        bench.fit(cases, questions=QUESTIONS)
    assert not Path("fitted").exists()


def test_two_cases_and_a_partly_labelled_question_are_enough(folder, model):
    cases = pets([0, 1])
    del cases[0]["gold"]["loud"]
    found = bench.fit(cases, questions=QUESTIONS, model=model)
    assert list(found.figures["questions"]) == ["pet"]
    assert "pet=eel (0)" in str(found)


def test_a_teachers_labels_give_agreement_and_never_accuracy(folder, model):
    def teacher(request):
        state = request["state"]
        return {"queue": "sales" if "?" in state else "billing", "refund": False, "anger": 0}

    bench.run([teacher], task="tickets", limit=30)
    printed = " ".join(invoke("fit", "--labels", "teacher", "--model", model).stdout.split())
    assert "Fitted 1 head on 30 cases" in printed
    assert "agreement with teacher is" in printed
    assert "accuracy" not in printed


def test_equal_states_and_translations_share_a_fold_and_count_as_seen():
    cases = [pet | {"group": str(index // 3)} for index, pet in enumerate(pets(range(60)))]
    cases[59]["state"] = cases[0]["state"]
    source = TaskSettings(limit=40)
    known = labels.gather(
        load_task(TaskSettings(group_column="group"), cases=cases, questions=QUESTIONS),
        source,
        None,
        0,
        Sheets(),
    )
    folds = {
        (case.group.replace("19", "0"), fold)
        for case, fold in zip(known.cases, known.folds, strict=True)
    }
    assert len(folds) == len({group for group, _ in folds})
    seen = sum(is_near_copy(case["state"], set(known.seen_states)) for case in cases)
    assert seen == 3 * len(folds) + 3


def test_cases_past_the_sample_are_read_too(folder, model, monkeypatch):
    monkeypatch.setattr(fit, "MAX_RACED_CASES", 20)
    found = bench.fit(pets(range(60)), questions=QUESTIONS, model=model)
    assert (found.figures["cases"], found.figures["overall"]["accuracy"] > 0.95) == (60, True)


@pytest.mark.engines
@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("gemma2", {}),
        ("qwen3_5_text", HYBRID),
        ("gpt2", {}),
        ("gemma3n_text", SHARING),
        ("gemma4_text", SHARING),
    ],
)
def test_other_families_can_be_fitted(folder, tmp_path, kind, shape):
    other = save_tiny_model(tmp_path / kind, kind, **shape)
    found = bench.fit(pets(range(30)), questions=QUESTIONS, model=other)
    with bench.load(found.backend) as heads:
        assert heads.ask("dog dog dog number 4")["answers"]["pet"]["choice"] == "dog"
        assert heads._backend.describe().kernel != "stock"


def test_heads_of_format_1_still_answer_as_they_did():
    stored = Path(__file__).with_name("format-1")
    with bench.load(f"decision,fitted={stored}", revision="main") as heads:
        answer = heads.ask("Please pay me back for the broken vase.")["answers"]["refund"]
        assert "x_novel" not in heads.ask("")["answers"]["refund"]
    assert answer["noul"] == pytest.approx(0.7218, abs=1e-3)


def with_references(cases, references):
    return [
        case | {"id": f"{case['id']}-{number}", "state": f"{case['state']}, #{number}."}
        for case in cases
        for number in references
    ]


def test_near_copies_are_held_out_together_and_never_scored(folder, model, caplog):
    task = {"task": with_references(pets(range(24)), range(100, 104)), "questions": QUESTIONS}
    found = bench.fit(**task, model=model, output="new", hold_out="25%")
    assert (found.figures["cases"], found.figures["near_copies"]) == (72, 54)
    task["task"] = with_references(pets(range(24)), [999])
    assert bench.run([found.backend], **task).arms["fitted"].cases == 6


def test_heads_for_other_questions_are_never_deleted(folder, model):
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    cases = [case | {"gold": {"pet": case["gold"]["pet"]}} for case in pets(range(9))]
    with pytest.raises(BenchError, match="holds heads for 'loud', which this fit would delete"):
        bench.fit(cases, questions={"pet": QUESTIONS["pet"]}, model=model, output=folder)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


def test_writers_at_once_leave_a_whole_folder(folder):
    manifest = store.read_manifest(folder)
    heads = store.read_heads(folder, manifest)

    def write(shift):
        facts = manifest.model_dump(exclude={"format", "weights", "files"})
        store.write(folder, {store.WEIGHTS: replace(heads, novel_beyond=shift).to_bytes()}, **facts)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(40)))
    assert store.read_heads(folder, store.read_manifest(folder)).novel_beyond in range(40)
    assert len(list(folder.iterdir())) == 2


def test_a_sheet_corrects_the_labels(folder, model):
    Path("fixed.csv").write_text("case id,pet\n" + "".join(f"{n},Eel\n" for n in range(0, 30, 3)))
    found = bench.fit(pets(range(30)), questions=QUESTIONS, model=model, labels="fixed.csv")
    assert "pet=cat (0)" in str(found)


def test_a_plugin_that_wraps_heads_is_not_scored_on_what_they_learned(
    folder, probe, tmp_path, monkeypatch
):
    register("surer", "surer_backend", tmp_path, monkeypatch)
    Path("bench.toml").write_text('[arms.small]\nbackend = "decision"\nfitted = "copy"')
    Path("cases.jsonl").write_text(
        "\n".join(json.dumps(case | {"questions": QUESTIONS}) for case in pets(range(50, 70)))
    )
    arm = 'surer,left=small,right="probe,url=http://me:s3cret@host",pin=s3cret'
    invoke("run", "--task", "cases.jsonl", "--backend", arm)
    [run] = Results("results/results.jsonl").select()
    assert [case.id for case in run.cases if not case.error] == list(map(str, range(60, 70)))
    assert "left's fitted" in run.header.settings.files
    assert "s3cret" not in run.header.model_dump_json()


def test_rows_name_fitted_heads_and_old_rows_join_their_history(folder):
    bench.run(["decision,fitted=copy"], task=pets([70]), questions=QUESTIONS)
    results = Results("results/results.jsonl")
    assert '"method":"fitted"' in results.path.read_text()
    results.path.write_text(
        results.path.read_text().replace('"method":"fitted"', '"method":"branch"')
    )
    bench.run(["decision,fitted=copy"], task=pets([70]), questions=QUESTIONS)
    assert len(bench.check().checks[0]["baseline_runs"]) == 1

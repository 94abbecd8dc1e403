"""Small chat templates, each with a habit of a real family of models."""

import json

import pytest
from tiny_models import copy_tokenizer

from bench.arms.contract import Arm
from bench.core.errors import BenchError
from bench.core.questions import Choice, Request
from bench.prompt import Renderer

REQUEST = Request(state="Hello.", questions={"q": Choice(criteria={"red": None, "blue": None})})


def template(user, assistant, invitation, other=""):
    return (
        "{% for m in messages %}"
        f"{{% if m.role == 'user' %}}{user}{{% elif m.role == 'assistant' %}}{assistant}"
        f"{{% else %}}{other}{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{invitation}{{% endif %}}"
    ).replace("TEXT", "{{ m.content }}")


@pytest.fixture
def render(tmp_path):
    def render(source, file="chat_template.jinja", **settings):
        copy_tokenizer(tmp_path)
        config = json.loads((tmp_path / "tokenizer_config.json").read_text())
        del config["chat_template"]
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
        is_json = file.endswith(".json")
        (tmp_path / file).write_text(json.dumps({"chat_template": source}) if is_json else source)
        arm = Arm(backend="decision", method="branch", label="", model=str(tmp_path), **settings)
        renderer = Renderer(arm)
        prompt = renderer.render(REQUEST)["q"]
        return prompt.text, renderer.tokenizer.decode(prompt.option_ids[0])

    return render


def test_a_channel_is_opened_before_the_answer(render):
    source = template("U:TEXT", "<|im_start|>A<filename>final:TEXT<|im_end|>", "<|im_start|>A")
    text, answer = render(source)
    assert text.endswith("<|im_start|>A<filename>final:")
    assert answer == "red<|im_end|>"


def test_a_space_before_the_answer_is_part_of_its_first_token(render):
    text, answer = render(template("[INST] TEXT[/INST]", " TEXT<|im_end|>", ""))
    assert text.endswith("[/INST]")
    assert answer == " red<|im_end|>"


def test_a_turn_may_end_by_opening_the_users(render):
    _, answer = render(template("<reponame>TEXT", "<filename>TEXT", "<filename>"))
    assert answer == "red<reponame>"


def test_a_system_prompt_that_is_refused_joins_the_users_turn(render, tmp_path):
    (tmp_path / "system").write_text("Be brief.")
    source = template("U:TEXT", "A:TEXT<|im_end|>", "A:", "{{ raise_exception('no system') }}")
    text, _ = render(source, system=str(tmp_path / "system"))
    assert text.startswith("U:Be brief.\n\n")


def test_a_multimodal_template_takes_parts_and_has_a_file_of_its_own(render):
    parts = "{% for part in m.content %}{{ part.text }}{% endfor %}"
    text, _ = render(template(f"U:{parts}", f"A:{parts}<|im_end|>", "A:"), "chat_template.json")
    assert text.startswith("U:")
    assert "Hello." in text


def test_an_open_thought_is_closed(render):
    text, _ = render(template("U:TEXT", "A:TEXT<|im_end|>", "A:<think>"))
    assert text.rstrip().endswith("</think>")


def test_an_unknown_place_of_the_answer_is_refused(render):
    with pytest.raises(BenchError, match="place of the answer is unknown"):
        render(template("U:TEXT", "Said:TEXT<|im_end|>", "Plan first:"))

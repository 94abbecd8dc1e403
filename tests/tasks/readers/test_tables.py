import pytest
from task_files import parts

from bench.core import limits
from bench.tasks.readers import tables

CLEAN = """\
id,text,queue,refund,anger
007,"Charged twice, café €5",billing,yes,1
008,"It crashes
at launch",technical,no,
"""
EXPECTED = [
    ("007", "Charged twice, café €5", {"queue": "billing", "refund": True, "anger": 1}),
    ("008", "It crashes\nat launch", {"queue": "technical", "refund": False}),
]


def separated_by(separator):
    return CLEAN.replace(",", separator).replace(f"twice{separator}", "twice,")


AS_SAVED = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    **{name: CLEAN.encode(name) for name in ("utf-16-le", "utf-16-be")},
    "excel's unicode text": separated_by("\t").replace("\n", "\r\n").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "semicolons": separated_by(";"),
    "tabs": separated_by("\t"),
    "bars": separated_by("|"),
    "separator hint": "sep=;\n" + separated_by(";"),
    "spaces after commas": separated_by(", "),
    "title": "Tickets, week 9\n\n" + CLEAN,
    "title above semicolons": "Tickets, week 9\n" + separated_by(";"),
    "export details": "Queue,All\nExported,today\n" + CLEAN,
    "blank rows": CLEAN.replace("008", "\n,,,,\n  \n008") + ",,,,\n\n",
    "header's case and spaces": CLEAN.replace("id,text,queue", " ID ,Text, QUEUE"),
    "gold's case and spaces": CLEAN.replace("billing,yes,1", " Billing ,TRUE,1.0"),
    "level's text": CLEAN.replace("yes,1", "1,Annoyed"),
    "short row": CLEAN.replace("no,\n", "no\n"),
    "total": CLEAN + "Total,,,,1\n",
    "header again": CLEAN.replace("008", "id,text,queue,refund,anger\n008"),
}


@pytest.mark.parametrize("saved", AS_SAVED)
@pytest.mark.parametrize("name", ["t.CSV", "no-suffix"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(files, name, saved):
    assert parts(files.load(name, AS_SAVED[saved])) == EXPECTED


OLDER_ENCODINGS = {
    "cp1252": ["A FATURA NÃO CHEGOU…", "A ligação à conta está muito lenta.", "Já não é possível."],
    "cp1250": [
        "Pobraliście opłatę dwa razy.",
        "Proszę zwrócić pieniądze.",
        "Nie mogę się zalogować.",
    ],
    "cp1251": ["Деньги списаны дважды.", "Приложение не запускается.", "Верните оплату."],
    "cp1254": ["Faturamı göremiyorum.", "Şifremi değiştirmek istiyorum.", "Ödeme başarısız oldu."],
    "gbk": ["我的订单还没有发货。", "无法登录我的账户。", "请把发票寄给我。"],
    "shift_jis": ["請求書が届きません。", "パスワードを忘れました。", "注文を取り消したいです。"],
    "mac_roman": [
        "Je n’ai pas reçu ma facture.",
        "Le paiement a été refusé.",
        "Où est mon colis ?",
    ],
}


@pytest.mark.parametrize(("encoding", "states"), OLDER_ENCODINGS.items())
def test_an_older_encoding_is_detected_and_named(files, encoding, states):
    task = files.load("t.csv", "\n".join(["text", *states]).encode(encoding))
    assert [case.request.state for case in task.cases] == states
    assert "If the text looks wrong, give --encoding" in task.notes[0]


def test_the_encoding_can_be_named(files):
    content = "text\nł\n".encode("cp1250")
    assert parts(files.load("t.csv", content, encoding="windows-1250")) == [("1", "ł", {})]
    assert "line 2: not valid utf-8" in files.refusal("t.csv", content, encoding="utf8")
    assert "not valid utf-16" in files.refusal("t.csv", content + b"a", encoding="utf-16")
    for wrong in ("klingon", "base64"):
        assert f"there is no encoding '{wrong}'" in files.refusal("t.csv", content, encoding=wrong)


def test_the_mapping_is_noted(files):
    content = "Report\nText,Agent,Corrected queue,queue\nPay me back,Al,billing,technical\n"
    task = files.load("t.csv", content, gold=["queue=corrected QUEUE"])
    assert parts(task) == [("1", "Pay me back", {"queue": "billing"})]
    assert task.notes == (
        "The header is line 2. Everything above it is skipped.",
        "State: 'Text'. Cases are numbered from 1, unless you give --id-column.",
        "Gold: queue from 'Corrected queue'.",
        "Not used: 'Agent', 'queue'.",
    )


def test_several_state_columns_make_an_object(files):
    task = files.load("t.csv", "Subject,Body\nHelp,It broke\n", state_columns=("body", "subject"))
    assert list(task.cases[0].request.state.items()) == [("Body", "It broke"), ("Subject", "Help")]


@pytest.mark.parametrize(
    ("content", "states"),
    [
        ("When,Customer wrote\n2 January 2026,It broke again today\n", ["It broke again today"]),
        ("Nr,内容\n1,我的信用卡被扣款两次\n", ["我的信用卡被扣款两次"]),
        ("State,Body\nOhio,It broke again today\n", ["It broke again today"]),
        ("text,notes\nhi,seen by the night shift\n", ["hi"]),
        (",Words\n0,hello\n1,bye\n", ["hello", "bye"]),
        ("My export\n\ntext\nOne\n", ["One"]),
        ("text\nHello, world\nNo comma\n", ["Hello, world", "No comma"]),
        ('text\n"Hello, world"\n"a; b"\n', ["Hello, world", "a; b"]),
        ("Words,Topic\nPlease pay me back,refund\n", ["Please pay me back"]),
        ('text\tqueue\n"Free" was a lie\tbilling\n', ['"Free" was a lie']),
    ],
)
def test_the_state_column_is_found(files, content, states):
    assert [case.request.state for case in files.load("t.csv", content).cases] == states


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv is empty"),
        ("text,queue\n", "nothing under its header"),
        (
            "Ask,Reply\nWhy is it so,Because it just is\n",
            "'Ask', 'Reply'. Name it with --state-column",
        ),
        ("State,Words\nOhio,It broke again today\n", "could be in any of the columns"),
        ("id,queue\n1,billing\n", "no column seems to hold the state"),
        ("freezer alarm going off again\nThe stage is loose\n", "seems to have no header"),
        ("It broke again today.,x\nPlease pay me back.,x\n", "seems to have no header"),
        ("text,QUEUE,Queue \na,billing,billing\n", "2 columns named"),
        ("text,queue\na, b,billing\n", "line 2: has more cells than the header's 2"),
        ('text,queue\n"a,billing\nb,billing\n', "line 2: a quote opens a cell"),
        ("text,queue\n,billing\n", "line 2: state: 'text' is empty"),
        ("text,queue\n#REF!,billing\n", "line 2: state: holds the spreadsheet error #REF!"),
        ("id,text\na,x\na,y\n", "line 3: id: 'a' is repeated from line 2"),
        ("```csv\ntext\na\n```\n", "Markdown code fence"),
        ("text" + ",a" * 2000 + "\nb\n", "over the limit of 2,000 columns"),
        (b"\xd0\xcf\x11\xe0....", "is damaged, needs a password"),
        (bytes(100), "not a text file"),
        ("text\ncafé\n".encode() + "café\n".encode("cp1252"), "line 3: not valid utf-8"),
        ("\ufefftext\ncafé\n".encode() + "café\n".encode("cp1252"), "line 3: not valid utf-8"),
    ],
    ids=range(19),
)
def test_what_is_wrong_or_ambiguous_is_named(files, content, message):
    assert message in files.refusal("t.csv", content)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"state_columns": ("txet",)}, "t.csv has no column 'txet'. Did you mean 'text'?"),
        ({"gold": ["queue=Team"]}, "--gold: t.csv has no column 'Team'"),
        ({"gold": ["qeue=queue"]}, "no question 'qeue'. Did you mean 'queue'?"),
        ({"sheet": "One"}, "--sheet is for workbooks"),
        ({"questions": None}, "bench tasks t.csv --init > questions.yaml"),
    ],
)
def test_a_flag_that_does_not_fit_is_named(files, flags, message):
    assert message in files.refusal("t.csv", CLEAN, **flags)


def test_all_faults_are_counted_and_twenty_shown(files):
    lines = files.refusal("t.csv", "text,refund\n" + "a,maybe\n" * 23).split("\n  ")
    assert lines[0] == "t.csv has 23 errors:"
    assert lines[20].startswith("t.csv, line 21: gold.refund: 'maybe' is not yes/no")
    assert lines[21:] == ["and 3 more: line 22, line 23, line 24"]


def test_a_hopeless_file_is_given_up_on(files):
    refusal = files.refusal("t.csv", "text,refund\n" + "a,maybe\n" * 5000)
    assert refusal.startswith("t.csv has at least 1,000 errors")


def test_the_limits_hold_exactly(files, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CASES", 3)
    monkeypatch.setattr(tables, "MAX_LINE_CHARS", 30)
    assert len(files.load("t.csv", "text\n" + "a\n\n" * 3).cases) == 3
    assert "more than the limit of 3 cases" in files.refusal("t.csv", "text\n" + "a\n" * 4)
    assert "line 2: the row is longer" in files.refusal("t.csv", 'text\n"' + "a\n" * 20 + '"')


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "Ticket No,text\n4100,Pay me back\n"),
        ("t.jsonl", [{"Ticket No": 4100, "text": "Pay me back"}]),
    ],
)
def test_the_id_may_come_from_any_column(files, name, content):
    assert parts(files.load(name, content, id_column="ticket no")) == [("4100", "Pay me back", {})]
    assert "Did you mean 'Ticket No'?" in files.refusal(name, content, id_column="ticket nr")


def test_the_suggested_command_can_be_pasted(files):
    refusal = files.refusal("my tickets.csv", "text\nPay me back\n", questions=None)
    assert refusal.endswith("bench tasks 'my tickets.csv' --init > questions.yaml")

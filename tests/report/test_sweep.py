from tracked_runs import tracked_run

from bench.analysis.sweep.points import summarise_sweep
from bench.report.advice import Commands
from bench.report.charts import sweep_figure
from bench.report.sweep import sweep_document
from bench.report.terminal import print_document


def at(value, label, ms, wrong=0, **case):
    return tracked_run(
        value,
        ms,
        label=label,
        model="m",
        wrong=wrong,
        case={"prompt_hash": "p", **case},
        sweep={"id": "s", "axis": "questions", "value": value},
        settings={"cache": "cold"},
        engine={"model": "m", "dtype": "float32", "threads": 2},
    )


SWEEP = summarise_sweep(
    [
        at(8, "reads", 100, wrong=10, cached_tokens=0),
        at(8, "spells", 400, cached_tokens=3, first_token_ms=80),
        at(1, "reads", 100, cached_tokens=0),
        at(1, "spells", 50, first_token_ms=40),
    ]
)


def test_the_table_names_each_winner_and_a_fast_wrong_answer(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_document(sweep_document(SWEEP, Commands()))
    lines = capsys.readouterr().out.splitlines()
    assert [line.rstrip() for line in lines] == SWEEP_OUTPUT.splitlines()


SWEEP_OUTPUT = """\
questions  arm     p50 ms  first token ms  questions/s  accuracy  floor     cold
────────────────────────────────────────────────────────────────────────────────
1          reads      100               –         10.0      100%    50%      yes
           spells    50.0            40.0         20.0      100%    50%  unknown
8          reads      100               –         10.0       50%    50%      yes
           spells     400            80.0         2.50      100%    50%       NO

The fastest, by questions per state:
- 1: spells is 2.0× as fast as reads (2.0–2.0).
- 8: reads is 4.0× as fast as spells (4.0–4.0). It is right less often: 50%
  against 100%.

! At 1: spells can't be verified as cold from the token counts that it reports.
! At 8: reads is no better than a constant answer.
! At 8: spells reused cached tokens, so it was not cold.
"""


def test_the_plot_has_a_line_for_each_arm():
    latency, _, accuracy, first_token = sweep_figure(SWEEP).axes
    assert [line.get_xydata().tolist() for line in latency.lines] == [
        [[1, 100], [8, 100]],
        [[1, 50], [8, 400]],
    ]
    assert list(accuracy.lines[0].get_ydata()) == [1, 0.5]
    assert list(first_token.lines[1].get_ydata()) == [40, 80]

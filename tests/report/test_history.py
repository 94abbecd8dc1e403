import io

from tracked_runs import tracked_row

from bench.analysis.gate.history import Change
from bench.report.charts import history_figure
from bench.report.history import changes_text, sparkline


def test_a_sparkline_shows_steps_and_gaps_but_does_not_magnify_jitter():
    assert sparkline([10, None, 50, 80]) == "▁·▅█"
    assert sparkline([100, 101, 100]) == "▁▁▁"
    assert sparkline([None]) == "·"


def test_hashes_are_shortened_only_while_they_still_differ():
    assert changes_text([Change("commit", "a" * 40, "b" * 40)]) == "commit aaaaaaaa → bbbbbbbb"
    assert changes_text([Change("hash", "a" * 16, "a" * 15 + "b")]).endswith("a" * 15 + "b")


def test_the_chart_has_the_reports_series_and_their_changes():
    label = r"$\notmath$"
    rows = [
        *(
            tracked_row(day, 100 + day, label=label, versions={"torch": "ab"[day]})
            for day in (0, 1)
        ),
        *(tracked_row(day, 5, label="other") for day in (0, 1)),
    ]
    assert len(history_figure(rows).axes) == 2
    figure = history_figure(rows, {rows[1].run})
    [axes] = figure.axes
    assert list(axes.lines[0].get_ydata()) == [100, 101]
    assert (axes.get_title("left"), axes.get_xlabel()) == (f"{label} on tickets", "a: torch a → b")
    figure.savefig(io.BytesIO(), format="svg")
    assert history_figure(rows[:1]) is None

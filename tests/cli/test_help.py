import pytest
from typer.main import get_command
from typer.testing import CliRunner

from bench.cli import app


@pytest.mark.parametrize("command", ["", *get_command(app).commands])
def test_help_fits_80_columns_and_gives_a_switch_no_value(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"], env={"COLUMNS": "80"}).stdout
    assert "Usage:" in shown
    assert [mark for mark in ("<bool>", "…") if mark in shown] == []

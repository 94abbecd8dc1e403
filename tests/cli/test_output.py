import os
import subprocess
import sys
from pathlib import Path

import pytest
from tracked_runs import store_runs, tracked_run

PROGRAM = Path(sys.executable).with_name("bench")


@pytest.fixture
def bench(tmp_path):
    store_runs(tmp_path / "results/results.jsonl", *(tracked_run(day, 100) for day in range(5)))

    def run(command, **streams):
        streams = {"stderr": subprocess.PIPE} | streams
        return subprocess.run([PROGRAM, *command.split()], cwd=tmp_path, text=True, **streams)

    return run


@pytest.mark.engines
@pytest.mark.parametrize("command", ["check --junit r.xml", "check --json --junit r.xml", "--help"])
def test_a_closed_pipe_is_quiet_and_no_verdict(bench, tmp_path, command):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        done = bench(command, stdout=closed)
    assert (done.returncode, done.stderr) == (141, "")
    assert (tmp_path / "r.xml").exists() == ("check" in command)


@pytest.mark.engines
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full here")
@pytest.mark.parametrize("command", ["compare", "export"])
def test_a_full_disk_is_an_error(bench, command):
    with Path("/dev/full").open("w") as full:
        done = bench(command, stdout=full)
    assert done.returncode == 2
    assert done.stderr == "bench: Cannot write the output: No space left on device.\n"

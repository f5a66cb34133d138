import os
import pty

import numpy as np
import pytest

from tests.support import command_models as models
from tests.support.serving import DIGITS


def tables_of(done):
    """The words of each line, under the first three of its table's title."""
    assert done.returncode == 0, done.stderr
    blocks = (block.strip().split("\n") for block in done.stdout.split("\n\n"))
    return {" ".join(title.split()[:3]): [x.split() for x in lines[1:]] for title, *lines in blocks}


def test_steps_kernels_and_batch_sizes(savedserve, without_tensorflow):
    flags = "--seconds=0", "--batch_sizes=8,1", "--device=cpu"
    done = savedserve("profile", DIGITS, *flags, environment=without_tensorflow)
    tables = tables_of(done)
    assert [row[1:3] for row in tables["By back end"]] == [["100%", "cpu"]]
    assert any("Conv" in row[2] for row in tables["Inside the cpu"])
    assert [row[0] for row in tables["By batch size,"]] == ["1", "8"]
    assert all(float(row[1]) <= float(row[2]) for row in tables["By batch size,"])
    assert done.stderr == "", "a progress bar is for a terminal"


def test_host_steps_are_named(savedserve, base_path):
    flags = "--signature=examples", "--seconds=0", "--batch_sizes=2"
    steps = tables_of(savedserve("profile", base_path("varied"), *flags))["By step"]
    assert ["host", "ParseExampleV2"] in [row[3:5] for row in steps]
    assert sum(int(row[1].removesuffix("%")) for row in steps) == pytest.approx(100, abs=len(steps))


def test_a_recorded_request(savedserve, base_path, tmp_path):
    record = models.warmup_record("centred", x=np.ones((3, 2), "float32"))
    models.write_records(file := tmp_path / "log", record)
    flags = f"--requests={file}", "--seconds=0", f"--batch_sizes=2,{2**40}"
    done = savedserve("profile", base_path("varied"), *flags)
    assert done.returncode == 0, done.stderr
    for expected in ("signature centred", "x [3, 2]", "does not join", "max_tensor_bytes"):
        assert expected in done.stdout


def test_a_terminal_gets_a_progress_bar(savedserve):
    screen, terminal = pty.openpty()
    savedserve("profile", DIGITS, "--seconds=0", "--batch_sizes=1,2", stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"Batch sizes [###############...............] 1/2" in shown.read(1 << 16)


def test_a_model_that_takes_no_made_up_input(savedserve, base_path):
    done = savedserve("profile", base_path("unverifiable"))
    assert done.returncode == 1
    assert "--requests=FILE" in done.stderr

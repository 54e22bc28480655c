"""No command destroys its inputs, its other outputs, or an earlier result that it cannot finish."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from test_atomic import disk_full_after

import lamina as lm


@pytest.fixture
def model(lamina):
    lm.Sequential([lm.Output(2)], input=2, seed=0).save("m.lamina")
    Path("rows.csv").write_text("a,b\n" + "1.5,2.5\n3.5,0.5\n" * 20)


def test_predictions_that_cannot_be_finished_leave_the_old_ones(lamina, model):
    assert lamina("predict m.lamina rows.csv -o out.csv").status == 0
    old = Path("out.csv").read_text()
    with disk_full_after(500):
        assert "out.csv" in lamina("predict m.lamina rows.csv --json -o out.csv").err
    assert Path("out.csv").read_text() == old
    assert sorted(os.listdir()) == ["m.lamina", "out.csv", "rows.csv"]


@pytest.mark.posix
def test_predictions_go_into_a_pipe(lamina, model):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert lamina("predict m.lamina rows.csv -o pipe").status == 0
        assert reader.read() == lamina("predict m.lamina rows.csv").out
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("target", ["m.lamina", "rows.csv"])
def test_an_input_is_not_overwritten_through_a_link(lamina, model, symlinks, link, target):
    link(target, "out")
    assert "would destroy an input" in lamina("predict m.lamina rows.csv -o out").err


def test_a_folders_data_is_not_overwritten_but_earlier_predictions_are(lamina):
    lm.Sequential([lm.Output(2)], input=lm.Image(4, 4, 1)).save("m.lamina")
    Path("photos").mkdir()
    for name in "ab":
        Image.new("L", (4, 4)).save(f"photos/{name}.png")
    for _ in range(2):
        assert lamina("predict m.lamina photos -o photos/out.csv").status == 0
    Path("photos/labels.csv").write_text("file,kind\na.png,cat\nb.png,dog\n")
    for name in ("a.png", "labels.csv"):
        assert "destroy an input" in lamina(f"predict m.lamina photos -o photos/{name}").err


def test_a_file_of_labels_is_an_input_too(lamina, model):
    np.save("x.npy", np.ones((4, 2)))
    np.save("y.npy", [0, 1, 0, 1])
    for command in ("train", "report m.lamina"):
        assert "destroy an input" in lamina(f"{command} x.npy --label y.npy -o y.npy").err


@pytest.mark.parametrize("report", ["new.lamina", "sub/../new.lamina", "new.checkpoint.lamina"])
def test_two_outputs_may_not_share_a_path(lamina, fruit, report):
    Path("sub").mkdir()
    done = lamina(f"train fruit.csv --label size -o new.lamina --report {report}")
    assert "Two outputs" in done.err
    assert sorted(os.listdir()) == ["fruit.csv", "sub"]

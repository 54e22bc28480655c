from pathlib import Path

import numpy as np
import pytest
from training.report.pages import Page

import lamina as lm


def test_profile_makes_up_a_batch_of_the_size_asked_for(lamina):
    lm.Sequential([lm.Dense(5), lm.Output(2)], lm.Series(3)).save("net.lamina")
    result = lamina("profile net.lamina --batch-size 4 --length 7 --predict --json").json
    assert result["rows"][0]["flops"] == 2 * 4 * 7 * 3 * 5
    lines = lamina("profile net.lamina").out.splitlines()
    assert lines[0].startswith("Training step, batch of 32")
    assert lines[-2].split()[:2] == ["updater", "update"]


def test_train_and_report_write_pages(lamina, fruit):
    run = lamina("train fruit.csv --label size --epochs 3 --report live.html --json").json
    assert Page.at(Path("live.html")).confusion_matrix() == run["confusion_matrix"]

    assert lamina("report model.lamina fruit.csv").status == 0
    page = Page.at(Path("report.html"))
    assert np.sum(page.confusion_matrix(), axis=1).tolist() == [40, 40]
    assert page.traces("Loss")["training"]["y"] == pytest.approx(run["history"]["loss"], rel=1e-5)

    assert lamina("report model.lamina -o bare.html").status == 0
    assert list(Page.at(Path("bare.html")).cards) == [
        "Loss",
        "Validation",
        "Memory plan",
        "Network",
    ]


def test_a_page_never_takes_the_place_of_an_input(lamina, fruit):
    before = Path("fruit.csv").read_bytes()
    for line in ("report model.lamina fruit.csv -o", "train fruit.csv --label size --report"):
        assert "would destroy an input" in lamina(f"{line} fruit.csv").err
    assert Path("fruit.csv").read_bytes() == before

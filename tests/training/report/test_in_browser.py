import html
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from training.watchers import table

import lamina as lm

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # As root it does not start otherwise.
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
CLASSES = ["<a href='x'>link</a>", '</script>"&amp;', "$x^2$ %{z} é"]
LAYER = "<b>'bold'</b>"


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")
def test_every_chart_is_drawn_offline_and_names_stay_text(tmp_path):
    x, y = table()
    net, path = lm.Sequential([lm.Dense(5, name=LAYER), lm.Output(3)], 4), tmp_path / "run.html"
    report = lm.Report(path, title="</title><i>")
    net.fit(x, np.array(CLASSES)[y], epochs=3, validation=0.3, listeners=[report])

    profile = f"--user-data-dir={tmp_path / 'profile'}"
    command = [CHROMIUM, *FLAGS, profile, "--enable-logging=stderr", "--dump-dom", path.as_uri()]
    browser = subprocess.run(
        command, capture_output=True, check=True, encoding="utf-8", timeout=120
    )
    # The console would show a script's error, and any request that the page's policy refused.
    assert "CONSOLE" not in browser.stderr

    body = browser.stdout.split("<body>")[1].split("<script>")[0]
    assert body.count('class="cartesianlayer"') == body.count("data-chart=") == 12
    assert body.count('class="trace scatter') == 3 + 4 + 2 + 3 + 3 + 1
    drawn = {html.unescape(text).strip() for text in re.findall(r">([^<>]+)</text>", body)}
    assert {*CLASSES, LAYER, "validation", "activations"} <= drawn
    assert f"<td>{html.escape(LAYER, quote=False)}</td>" in body
    assert "<h1>&lt;/title&gt;&lt;i&gt;</h1>" in body

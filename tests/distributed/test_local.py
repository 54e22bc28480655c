"""The cluster that starts by itself, in one program of a user's that has imported Ray already."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import lamina as lm
from lamina.cli import main

pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")
pytestmark = [pytest.mark.xdist_group("local ray"), pytest.mark.posix]

TESTS = Path(__file__).parents[1]
TRAIN = "train line.csv --label y --epochs 2 --batch-size 16 -o"

# Every Python process notes each host that it tries, and is stopped from trying any but this one.
WATCH = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    with open(os.path.join(os.path.dirname(__file__), "hosts.txt"), "a") as file:
        print(host, file=file)
    if host not in ("127.0.0.1", "localhost"):
        raise OSError("only loopback is allowed")

sys.addaudithook(watch)
"""

PROGRAM = f"""
import json, os, signal
from pathlib import Path
import psutil, ray
from sockets import addresses_of
from test_docs import ROOT, code_of

for block in code_of(ROOT / "docs" / "guides" / "cluster.md"):
    exec(block)

import lamina as lm
from lamina.cli import main

class Look(lm.Listener):
    def on_step(self, net, logs):
        if logs["step"] == 1:
            me = psutil.Process()
            found["addresses"] = sorted(addresses_of(me))
            found["commands"] = {{one.pid: " ".join(one.cmdline()) for one in me.children(True)}}
            os.killpg(0, signal.SIGINT)  # As a terminal does on Ctrl-C.

found = {{"node": ray.nodes()[0]["NodeManagerAddress"]}}
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    net.fit(x, y, listeners=[Look()], cluster=lm.Ray(1))
except KeyboardInterrupt:
    found["interrupted"] = True
found["status"] = main("{TRAIN} shared.lamina --workers 2".split())
found["leaked"] = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" in os.environ
Path("found.json").write_text(json.dumps(found))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    (folder / "sitecustomize.py").write_text(WATCH)
    (folder / "line.csv").write_text("x,y\n" + "".join(f"{n}.5,{2 * n}.25\n" for n in range(50)))
    paths = [str(folder), str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | {
            "PYTHONPATH": os.pathsep.join(paths),
            "RAY_TMPDIR": short,
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 << 20),
        }
        command = [sys.executable, "-c", PROGRAM]
        subprocess.run(command, cwd=folder, env=environment, start_new_session=True, check=True)
    return folder


@pytest.fixture
def found(folder):
    return json.loads((folder / "found.json").read_text())


def test_it_listens_on_loopback_alone(found):
    assert (found["node"], found["addresses"]) == ("127.0.0.1", ["127.0.0.1"])
    assert not found["leaked"]


def test_it_has_no_dashboard_and_tries_no_other_host(folder, found):
    commands = " ".join(found["commands"].values())
    assert "gcs_server" in commands
    assert "dashboard.py" not in commands
    hosts = set((folder / "hosts.txt").read_text().split())
    assert hosts and hosts <= {"127.0.0.1", "localhost"}


def test_it_outlives_ctrl_c_and_ends_with_the_program(found):
    assert (found["interrupted"], found["status"]) == (True, 0)
    started = [one for one in psutil.process_iter() if str(one.pid) in found["commands"]]
    assert psutil.wait_procs(started, timeout=30)[1] == []


def test_the_command_line_gives_the_model_of_one_process(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert main(f"{TRAIN} alone.lamina".split()) == 0
    shared, alone = lm.load("shared.lamina"), lm.load("alone.lamina")
    np.testing.assert_allclose(shared.params, alone.params, atol=1e-5)
    assert not np.array_equal(shared.params, alone.params)  # Two workers round differently.

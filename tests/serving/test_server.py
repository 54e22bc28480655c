"""Access, limits, metrics, and the command's start and end."""

import base64
import http.client
import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import lamina as lm
from lamina.cli import main

ONE = {"inputs": [[1, 2]]}


@pytest.fixture
def net():
    return lm.Sequential([lm.Dense(1, init=1.0)], input=2)


def test_a_web_page_cannot_use_it(serve, net):
    served = serve(net)
    for host in "localhost", f"LOCALHOST:{served.port}", "[::1]:80":
        assert served.ask("/predict", ONE, Host=host).json == {"outputs": [[3]]}
    for host in "pages.example", "localhost.pages.example:80", "":
        assert served.ask("/predict", ONE, Host=host).refusal == (403, "Host")
        assert served.ask("/openapi.json", Host=host).status == 403
    for kind in "text/plain", "text/plain; application/json", "multipart/form-data", "":
        assert served.ask("/predict", ONE, Content_Type=kind).refusal == (415, "Content-Type")
    answer = served.ask(
        "/predict", ONE, Content_Type="application/json; charset=utf-8", Origin="null"
    )
    assert answer.status == 200 and "Access-Control-Allow-Origin" not in answer.headers


def test_a_key_guards_all_but_health(serve, net):
    served = serve(net, api_key="secret")
    assert served.ask("/health").json == {"status": "ok"}
    for path in "/docs", "/openapi.json", "/metrics", "/v1/models", "/health/../docs":
        assert served.ask(path).status == 401
    for wrong in "Bearer", "Bearer secre", "Bearer sécret", "secret", "Basic x", "Basic secret":
        assert served.ask("/predict", ONE, Authorization=wrong).refusal == (401, "Authorization")
    for right in "bearer secret", "Basic " + base64.b64encode(b"anyone:secret").decode():
        assert served.ask("/predict", ONE, Authorization=right, Host="model.example").status == 200


def test_limits_and_metrics(serve, net):
    served = serve(net, body=100, batch=2, queue=2)
    assert served.predict([[1, 2]] * 3).refusal == (413, "inputs")
    assert served.ask("/predict", json.dumps(ONE).ljust(100)).status == 200
    assert served.ask("/predict", json.dumps(ONE).ljust(101)).refusal == (413, "body")
    assert served.ask("/predict", iter([b'{"inputs":', b"[[1, 2]]}"])).status == 200
    assert served.ask("/predict", iter([b" " * 60] * 2)).refusal == (413, "body")
    served.wait_for(lambda: not served.metric("lamina_queued_requests"))
    with ThreadPoolExecutor(2) as pool:
        release = served.hold()
        accepted = [pool.submit(served.predict, [[n, 1]]) for n in range(2)]
        served.wait_for(lambda: served.metric("lamina_queued_requests") == 2)
        refused = served.ask("/predict", ONE)
        release.set()
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert [one.result().json["outputs"] for one in accepted] == [[[1]], [[2]]]
    assert "POST /predict" in served.ask("/nowhere").text
    counts = re.findall(
        r'lamina_requests_total\{path="(.*)",status="(.*)"\} (\d+)', served.ask("/metrics").text
    )
    assert {one for one in counts if one[0] != "/health"} == {
        ("/predict", "200", "4"),
        ("/predict", "413", "3"),
        ("/predict", "429", "1"),
        ("other", "404", "1"),
    }


def test_endless_headers_are_refused(serve, net):
    with serve(net).connect() as connection:
        connection.send(b"GET /health HTTP/1.1\r\nCookie: ".ljust((64 << 10) + 1, b"x"))
        assert connection.sock.recv(12) == b"HTTP/1.1 400"


def test_a_client_gets_the_refusal_of_a_large_body(serve, net):
    assert serve(net).ask("/predict", b" " * (17 << 20)).refusal == (413, "body")


def test_a_body_that_never_comes_frees_its_place(serve, net, monkeypatch):
    served = serve(net, queue=1)
    with monkeypatch.context() as patch, served.connect() as connection:
        patch.setattr("lamina.serving.gate.CLIENT_SECONDS", 0.05)
        connection.request(
            "POST", "/predict", "{", {"Content-Type": "application/json", "Content-Length": "9"}
        )
        assert connection.getresponse().status == 408
    assert served.ask("/predict", ONE).status == 200


def test_refusals_at_the_start(tmp_path, monkeypatch, capsys, rng):
    def refusal(*arguments):
        assert main(["serve", str(tmp_path / "model.lamina"), "--port", "0", *arguments]) == 1
        return capsys.readouterr().err

    monkeypatch.delenv("LAMINA_API_KEY", raising=False)
    lm.anomalies(rng.normal(size=(20, 2)), time_limit=1e-3).model.save(tmp_path / "model.lamina")
    assert "lamina anomalies" in refusal()
    assert "cannot be empty" in refusal("--api-key", "")
    # Nothing may listen beyond loopback, even if the check were lost.
    monkeypatch.setattr("socket.create_server", None)
    assert "LAMINA_API_KEY" in refusal("--host", "0.0.0.0")
    monkeypatch.setenv("LAMINA_API_KEY", "secret")
    assert "so was a key" in refusal("--no-api-key")


def test_a_signal_lets_accepted_requests_finish(net, tmp_path):
    net.save(tmp_path / "model.lamina")
    command = [sys.executable, "-m", "lamina", "serve", tmp_path / "model.lamina", "--port", "0"]
    group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, creationflags=group
    ) as process:
        try:
            port = int(re.search(r"127.0.0.1:(\d+)", process.stderr.readline())[1])
            body = json.dumps(ONE).encode()
            headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
            with (
                closing(http.client.HTTPConnection("127.0.0.1", port)) as slow,
                closing(http.client.HTTPConnection("127.0.0.1", port)) as idle,
            ):
                slow.request("POST", "/predict", body[:5], headers)
                metrics = b""
                while b"lamina_queued_requests 1" not in metrics:
                    idle.request("GET", "/metrics")
                    metrics = idle.getresponse().read()
                process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))
                assert idle.sock.recv(1) == b""
                slow.send(body[5:])
                assert np.array_equal(json.load(slow.getresponse())["outputs"], [[3]])
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()

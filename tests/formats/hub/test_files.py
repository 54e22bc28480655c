"""Finding and reading a model's files: in a folder, on a stand-in for the hub, and on the hub."""

import hashlib
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import huggingface_hub.constants
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import lamina as lm
from lamina.cli import main

COMMITS = {"main": "a" * 40, "v2": "b" * 40}
FOLDERS = {"a" * 40: "sentences", "b" * 40: "bert-pairs"}


class Hub(http.server.BaseHTTPRequestHandler):
    """Like a mirror, it gives no reason for a missing file."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, owner, _, _, revision, name = [*self.path.split("/", 5), "", "", "", ""][:6]
        commit, body = COMMITS.get(revision, revision), b""
        if owner == "gated":
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        elif owner == "nobody":
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        elif commit not in FOLDERS:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif (path := self.server.root / FOLDERS[commit] / name).is_file():
            body = path.read_bytes()
            status, headers = 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
        else:
            status, headers = 404, {}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def point_at(port, monkeypatch):
    address = f"http://127.0.0.1:{port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.requests = tiny, []
        point_at(server.server_port, monkeypatch)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_model_is_fetched_once_and_then_needs_no_client(hub, tiny):
    net = lm.pretrained("some/model")
    assert_array_equal(net.params, lm.pretrained(tiny / "sentences").params)
    assert lm.pretrained("some/model", revision="v2").outputs == ["classifier"]
    hub.requests.clear()
    assert lm.pretrained("some/model", revision=COMMITS["v2"]).outputs == ["classifier"]
    assert hub.requests == []
    code = (
        "import sys, lamina; sys.modules['huggingface_hub'] = None; lamina.pretrained('some/model')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_name_without_an_owner(hub):
    lm.pretrained("distilbert-base-uncased")
    assert hub.requests[0].startswith("/distilbert/distilbert-base-uncased/")


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        ("gated/model", None, "gated/model is gated. Accept its terms"),
        ("nobody/model", None, "nobody/model is not a folder.*Check the name"),
        ("some/model", "v9", "has no revision 'v9'"),
    ],
)
def test_what_the_hub_refuses_is_one_line(hub, name, revision, message):
    with pytest.raises(lm.FormatError, match=message) as caught:
        lm.pretrained(name, revision=revision)
    assert "\n" not in str(caught.value)


def test_without_a_network_only_the_cache_serves(hub, tmp_path, monkeypatch):
    wanted = lm.pretrained("some/model", revision="v2").params
    shutil.rmtree(tmp_path / "cache" / "models--some--model" / ".no_exist")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(deaf.getsockname()[1], monkeypatch)
        assert_array_equal(lm.pretrained("some/model", revision="v2").params, wanted)
        with pytest.raises(lm.FormatError, match=r"^other/model is not a.*Check the connection"):
            lm.pretrained("other/model")


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("bert", "model.safetensors", "no model.safetensors.*pytorch_model.bin can run code"),
        ("xlm-roberta", "tokenizer.json", "has no tokenizer.json"),
        ("llama", "model-00002-*", "has no model-00002"),
        ("sentences", "2_Dense/model.safetensors", "has no 2_Dense/model.safetensors"),
        ("vit", "preprocessor_config.json", "has no preprocessor_config.json"),
    ],
)
def test_a_missing_file_is_named(edited, name, file, message):
    folder = edited(name)
    next(folder.glob(file)).unlink()
    with pytest.raises(lm.FormatError, match=message):
        lm.pretrained(folder)


@pytest.mark.parametrize("start", [f"..{os.sep}", "../", os.sep, Path.cwd().drive or "/"])
def test_a_shard_must_lie_in_the_folder(edited, start):
    folder = edited(
        "llama", "model.safetensors.index.json", weight_map={"a": f"{start}x.safetensors"}
    )
    with pytest.raises(lm.FormatError, match="outside its folder"):
        lm.pretrained(folder)


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_any_float_type_under_older_names(tiny, edited, dtype):
    path = edited("bert") / "model.safetensors"
    older = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): one
        for name, one in load_file(path).items()
    }
    save_file({name: (one / 64).astype(dtype) for name, one in older.items()}, path)
    wanted = (lm.pretrained(tiny / "bert").params / 64).astype(dtype).astype(np.float32)
    assert_array_equal(lm.pretrained(path.parent).params, wanted)


def test_a_command_takes_a_name_or_a_folder(hub, tiny, capsys):
    for model in ("some/model", tiny / "sentences"):
        main(["info", str(model)])
        assert "TransformerBlock" in capsys.readouterr().out


def test_minilm_gives_the_embeddings_of_sentence_transformers():
    try:
        net = lm.pretrained("sentence-transformers/all-MiniLM-L6-v2")
    except lm.FormatError as error:
        if "is not a folder" not in str(error):
            raise
        pytest.skip("the Hugging Face hub cannot be reached")
    y = net.predict(["This is an example sentence", "Each sentence is converted"])
    wanted = [[0.0676569, 0.0634959, 0.0487131], [0.0864386, 0.1027626, 0.0053945]]
    assert_allclose(y[:, :3], wanted, atol=1e-5)

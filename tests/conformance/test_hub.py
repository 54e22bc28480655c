"""Published models, and exported folders, against transformers, sentence-transformers and timm."""

import gc
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from formats.hub.comparing import check_gradients, check_outputs
from formats.hub.conftest import tiny  # noqa: F401
from formats.hub.edits import EDITS, exported, with_classes

import lamina as lm

pytestmark = [
    pytest.mark.skipif(not os.environ.get("LAMINA_ORACLES"), reason="run by `make conformance`"),
    # The libraries' own warnings.
    pytest.mark.filterwarnings(
        "ignore:::(torch|transformers|sentence_transformers|timm)",
        "ignore::DeprecationWarning",
        "ignore:Implicit dimension",
        "ignore:1 of 3 texts is cut",
    ),
]

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "timm/mobilenetv3_small_100.lamb_in1k",
]


def oracle(folder):
    from formats.hub.oracle import Oracle

    return Oracle(folder)


def without_dropout(name, folder):
    """Links to the model's files, with a config whose gradients are not random."""
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
    cached = Path(snapshot_download(name, allow_patterns=patterns))
    folder.mkdir()
    for path in cached.iterdir():
        if path.name != "config.json":
            (folder / path.name).symlink_to(path)
    config = json.loads((cached / "config.json").read_text())
    config |= {key: 0.0 for key in config if "dropout" in key or "pdrop" in key}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_published_model(name, tmp_path):
    folder = without_dropout(name, tmp_path / "model")
    expected = oracle(folder).record()
    gc.collect()
    check_outputs(lm.pretrained(name), expected, tmp_path)
    # The batch statistics of two images magnify rounding.
    dtype = "float64" if name.startswith("timm/") else "float32"
    check_gradients(lm.pretrained(folder, dtype=dtype), expected, tmp_path)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("edit", EDITS)
def test_the_library_reads_an_export(tiny, edit, tmp_path):  # noqa: F811
    net, folder = exported(tiny, edit, tmp_path)
    theirs = oracle(folder)
    assert not theirs.missing
    check_outputs(net, theirs.record(gradients=False), tmp_path)


@pytest.mark.parametrize(
    "architecture",
    [
        "mobilenetv3_small_050",
        "mobilenetv3_large_075",
        "tf_mobilenetv3_large_100",
        "tf_mobilenetv3_small_minimal_100",
        "resnet18",
    ],
)
def test_timm_architecture_there_and_back(architecture, tmp_path):
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=5)
    # Statistics under which the layers keep their signal.
    smooth = torch.nn.functional.interpolate(torch.randn(8, 3, 9, 9), 128, mode="bicubic")
    torch.optim.swa_utils.update_bn([smooth], model)
    timm.models._hub.save_for_hf(model, tmp_path / "first", safe_serialization=True)
    net = lm.pretrained(tmp_path / "first")
    expected = oracle(tmp_path / "first").record(gradients=False)
    assert np.ptp(expected["y"], axis=0).max() > 1e-3
    check_outputs(net, expected, tmp_path)
    net = with_classes(lm.pretrained(tmp_path / "first", 128).freeze().replace(-1, lm.Output(3)))
    net.export(tmp_path / "second")
    check_outputs(net, oracle(tmp_path / "second").record(gradients=False), tmp_path)

"""timm's ResNets, from folders of random weights, against the architecture written out in NumPy."""

import json

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import save_file
from scipy.special import softmax

import lamina as lm
from lamina import FormatError
from lamina.data.pictures import ImageSchema

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]


def windows(x, kernel, stride):
    padded = np.pad(x, [(0, 0), (0, 0), *[(kernel // 2, kernel // 2)] * 2])
    return sliding_window_view(padded, (kernel, kernel), axis=(2, 3))[:, :, ::stride, ::stride]


class Reference:
    """A channels-first ResNet that draws each weight, under timm's name, as it comes to it."""

    def __init__(self):
        self.weights, self.rng = {}, np.random.default_rng(0)

    def draw(self, name, shape, low, high):
        self.weights[name] = low + (high - low) * self.rng.random(shape, np.float32)
        return self.weights[name]

    def unit(self, x, conv, norm, filters, kernel, stride=1):
        bound = 2 / (kernel * x.shape[1] ** 0.5)
        w = self.draw(f"{conv}.weight", (filters, x.shape[1], kernel, kernel), -bound, bound)
        z = np.einsum("nchwij,ocij->nohw", windows(x, kernel, stride), w, optimize=True)
        gamma, var = (self.draw(f"{norm}.{k}", filters, 0.5, 1) for k in ("weight", "running_var"))
        beta, mean = (
            self.draw(f"{norm}.{k}", filters, -0.1, 0.1) for k in ("bias", "running_mean")
        )
        self.weights[f"{norm}.num_batches_tracked"] = np.array(7)
        return ((z.T - mean[:, None]) * (gamma / np.sqrt(var + 1e-5))[:, None] + beta[:, None]).T

    def logits(self, x, depths, bottleneck):
        x = windows(self.unit(x, "conv1", "bn1", 64, 7, 2).clip(0), 3, 2).max(axis=(4, 5))
        for stage, (depth, width) in enumerate(zip(depths, (64, 128, 256, 512), strict=True), 1):
            for number in range(depth):
                at, stride = f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1
                plan = [(width, 3, stride), (width, 3)]
                if bottleneck:
                    plan = [(width, 1), (width, 3, stride), (4 * width, 1)]
                y = x
                for i, sizes in enumerate(plan, 1):
                    y = self.unit(y.clip(0), f"{at}.conv{i}", f"{at}.bn{i}", *sizes)
                if y.shape != x.shape:
                    x = self.unit(
                        x, f"{at}.downsample.0", f"{at}.downsample.1", y.shape[1], 1, stride
                    )
                x = (x + y).clip(0)
        self.features = x
        w = self.draw("fc.weight", (3, x.shape[1]), -0.01, 0.01)
        return x.mean(axis=(2, 3)) @ w.T + self.draw("fc.bias", 3, -1, 1)


def configure(folder, architecture, settings=None, **config):
    settings = {"input_size": [3, 40, 40], "crop_pct": 0.8, "mean": MEAN, "std": STD} | (
        settings or {}
    )
    usual = {"architecture": architecture, "num_classes": 3, "label_names": ["a", "b", "c"]}
    (folder / "config.json").write_text(json.dumps(usual | config | {"pretrained_cfg": settings}))


def publish(folder, architecture, depths, bottleneck):
    """Write a model. Returns some pixels, and its probabilities for them."""
    pixels, model = np.random.default_rng(1).uniform(0, 255, (2, 40, 40, 3)), Reference()
    x = ((pixels / 255 - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2)
    logits = model.logits(x, depths, bottleneck)
    save_file(model.weights, folder / "model.safetensors")
    configure(folder, architecture)
    return pixels, softmax(logits, axis=1)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet18")
    return folder, *publish(folder, "resnet18", (2, 2, 2, 2), bottleneck=False)


def test_resnet18_and_its_preprocessing(small):
    folder, pixels, expected = small
    net = lm.pretrained(folder)
    assert_allclose(net.predict(pixels), expected, rtol=1e-4)
    assert net.schema == ImageSchema(40, 40, crop=0.8, classes=("a", "b", "c"))


def test_resnet50_from_a_folder(tmp_path):
    pixels, expected = publish(tmp_path, "resnet50", (3, 4, 6, 3), bottleneck=True)
    assert expected.min() > 0.01
    assert_allclose(lm.pretrained(tmp_path).predict(pixels), expected, rtol=1e-4)


def test_fine_tuning_on_a_folder_moves_only_the_new_head(small, tmp_path):
    for name in ("blue", "red"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (50, 30), name).save(tmp_path / name / "0.png")
    net = lm.pretrained(small[0], size=32, seed=0).freeze().replace("fc", lm.Output(2))
    trunk = net.params[: -len(net["fc"].params)]
    before = trunk.copy()
    net.fit(tmp_path, epochs=30)
    assert_array_equal(trunk, before)
    assert net.schema.classes == ("blue", "red")
    assert net.evaluate(tmp_path).accuracy == 1


@pytest.fixture(scope="module")
def shallow():
    """The weights of a ResNet with one block in each stage, some pixels, and its last features."""
    pixels, model = np.random.default_rng(1).uniform(0, 255, (2, 40, 40, 3)), Reference()
    x = ((pixels / 255 - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2)
    model.logits(x, (1, 1, 1, 1), bottleneck=False)
    return model.weights, pixels, model.features


def opened(folder, weights, settings=None, model_args=None, **config):
    save_file(weights, folder / "model.safetensors")
    model_args = {"layers": [1, 1, 1, 1], "in_chans": 3, "num_classes": 3} | (model_args or {})
    configure(folder, "resnet18", settings, model_args=model_args, **config)
    return lm.pretrained(folder)


@pytest.mark.parametrize("pool", ["max", "fast", "avgmax", "catavgmax"])
def test_global_pool_is_followed(shallow, tmp_path, pool):
    weights, pixels, features = shallow
    mean, largest = features.mean(axis=(2, 3)), features.max(axis=(2, 3))
    pooled = {"max": largest, "fast": mean, "avgmax": (mean + largest) / 2}.get(pool)
    pooled = np.hstack([mean, largest]) if pooled is None else pooled
    w = np.random.default_rng(0).uniform(-0.05, 0.05, (3, pooled.shape[1]))
    given = {"global_pool": pool}
    where = given if pool == "max" else {"model_args": given}
    net = opened(tmp_path, weights | {"fc.weight": w}, **where)
    assert_allclose(net.predict(pixels), softmax(pooled @ w.T + weights["fc.bias"], 1), rtol=1e-4)


def test_preprocessing_and_class_names_are_followed(shallow, tmp_path):
    settings = {"input_size": [3, 32, 48], "interpolation": "bilinear", "crop_mode": "border"}
    net = opened(tmp_path, shallow[0], settings, label_names={"2": "c", "0": "a"})
    followed = {"crop_mode": "border", "interpolation": "bilinear", "fill": (128, 102, 76)}
    assert net.schema == ImageSchema(32, 48, crop=0.8, classes=("a", "1", "c"), **followed)


def test_a_new_head_is_exported_for_timm(shallow, tmp_path):
    net = opened(tmp_path, shallow[0]).replace("fc", lm.Output(2, "sigmoid"))
    net.schema = net.schema.with_fields(classes=["indoors", "sunny"])
    net.export(tmp_path / "tuned")
    back = lm.pretrained(tmp_path / "tuned")
    assert back.schema == net.schema
    assert_array_equal(back.predict(shallow[1]), net.predict(shallow[1]))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_weights_of_16_bits_are_read_exactly(shallow, tmp_path, dtype):
    weights = {name: array.astype(dtype) for name, array in shallow[0].items()}
    found = opened(tmp_path, weights).param_table["conv1_W"]
    assert_array_equal(found, weights["conv1.weight"].astype(np.float32))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model_args": {"output_stride": 8, "act_layer": "gelu"}}, "stride=8, act_layer='gelu'"),
        ({"model_args": {"in_chans": 4}}, "4 channels"),
        ({"settings": {"interpolation": "random"}}, "interpolation cannot be 'random'"),
        ({"settings": {"crop_pct": 1.2}}, "crop_pct cannot be 1.2"),
        ({"settings": {"label_offset": 1, "novel": 2}}, "label_offset=1, novel=2"),
        ({"global_pool": "token"}, "global_pool cannot be 'token'"),
        ({"label_names": {"7": "a"}}, "do not fit its 3 classes"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused(tmp_path, given, message):
    with pytest.raises(FormatError, match=message):
        opened(tmp_path, {}, **given)


def test_weights_that_do_not_fit_are_all_listed(tmp_path):
    configure(tmp_path, "resnet18")
    save_file({"conv1.weight": np.zeros(2), "extra": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(
        FormatError, match=r"conv1.weight has shape \(2,\).*fc.bias is missing; extra"
    ):
        lm.pretrained(tmp_path)


def test_what_is_no_timm_resnet_says_so(tmp_path):
    def refused(message, source=tmp_path):
        with pytest.raises(FormatError, match=message):
            lm.pretrained(source)

    refused("neither a folder nor a name", tmp_path / "absent")
    refused("has no config.json")
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    refused("model_type 't5'. Lamina reads bert")
    configure(tmp_path, "vit_base_patch16_224")
    refused("is a vit_base_patch16_224.*resnet18")
    configure(tmp_path, "resnet18")
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    refused("cannot be read as weights")

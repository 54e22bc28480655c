"""Keras files that cannot be used as they are: what they say, and that they do no harm."""

import json
import shutil
import warnings
import zipfile

import h5py
import numpy as np
import pytest

import lamina as lm


@pytest.fixture
def edited(recorded_keras, tmp_path):
    """A copy of a recorded file, after `change(file, layers, compiled)`."""

    def edit(change, stem="dense-2"):
        path = shutil.copy(recorded_keras / f"{stem}.h5", tmp_path / "model.h5")
        with h5py.File(path, "r+") as file:
            keys = [key for key in ("model_config", "training_config") if key in file.attrs]
            parsed = [json.loads(file.attrs[key]) for key in keys]
            change(file, parsed[0]["config"]["layers"], parsed[-1])
            file.attrs.update(zip(keys, map(json.dumps, parsed), strict=True))
        return path

    return edit


def first_kernel(file):
    group = next(one for one in file["model_weights"].values() if len(one.attrs["weight_names"]))
    return f"{group.name}/{group.attrs['weight_names'][0]}"


class Gain(lm.Layer):
    offset: float

    def parameters(self, shape):
        return {"w": lm.Param(shape)}

    def forward(self, p, x, context):
        return x * p["w"] + self.offset


@pytest.mark.parametrize("name", ["2.h5", "2.keras", "3.16.h5", "3.16.keras"])
def test_code_in_a_file_is_named_and_then_supplied(recorded_keras, name):
    path = recorded_keras / f"own_code-{name}"
    with pytest.raises(
        lm.FormatError, match=r"(?s)'square' \(Lambda\).*never run.*'gain' \(Gain\)"
    ):
        lm.load(path)
    with pytest.raises(lm.FormatError, match=r"Wrap a function of the input in lm\.Activ"):
        lm.load(path, custom={"square": lambda x: x * x, "Gain": Gain})
    record = np.load(path.with_suffix(".npz"))
    for gain in (Gain, lambda options: Gain(options["offset"])):
        net = lm.load(path, custom={"square": lm.ActivationLayer(np.square), "Gain": gain})
        np.testing.assert_allclose(net.predict(record["x0"]), record["y0"], rtol=1e-5)


def test_every_problem_is_listed_at_once(edited):
    def change(file, layers, compiled):
        layers[1]["config"]["activation"] = "zigzag"
        layers[2]["config"]["renorm"] = True
        layers[4]["class_name"] = "Wavelet"
        layers[5]["config"]["novelty"] = 3

    with pytest.raises(lm.FormatError, match=r"(?s)'zigzag'.*renorm=True.*Wavelet.*novelty=3"):
        lm.load(edited(change))


def test_what_only_training_needs_is_asked_for_then(edited, recorded_keras):
    def change(file, layers, compiled):
        layers[1]["config"]["activity_regularizer"] = {"class_name": "L1", "config": {"l1": 0.1}}
        compiled["optimizer_config"]["class_name"] = "Ftrl"

    record, path = np.load(recorded_keras / "dense-2.npz"), edited(change)
    with pytest.warns(UserWarning, match="activity_regularizer of layer.*optimiser Ftrl"):
        net = lm.load(path)
    np.testing.assert_allclose(net.predict(record["x0"]), record["y0"], rtol=1e-4)
    with pytest.raises(lm.FormatError, match="choose an updater"):
        net.step(record["x0"], record["labels0"])
    assert net.with_options(updater="sgd").step(record["x0"], record["labels0"]) > 0


def test_a_loss_of_the_users_own_is_supplied(edited, recorded_keras):
    path = edited(lambda file, layers, compiled: compiled.update(loss="gap"))
    record = np.load(recorded_keras / "dense-2.npz")
    with pytest.warns(UserWarning, match='custom={"gap": loss}'):
        lm.load(path)
    net = lm.load(path, custom={"gap": lambda y, output: np.abs(y - output).sum(axis=-1)})
    assert net.loss(record["x0"], np.zeros((4, 3))) == pytest.approx(1)


def link(file, name, other):
    file[name] = h5py.ExternalLink(other, "values")


def soft_link(file, name, other):
    file[name] = h5py.SoftLink("/model_weights")


def virtual(file, name, other):
    layout = h5py.VirtualLayout((5, 4), "f4")
    layout[:] = h5py.VirtualSource(other, "values", (5, 4))
    file.create_virtual_dataset(name, layout)


def external(file, name, other):
    file.create_dataset(name, (5, 4), "f4", external=[(other, 0, 80)])


def bomb(file, name, other):
    file.create_dataset(name, data=np.zeros(1 << 22, "u1"), compression=9)


def unwritten(file, name, other):
    file.create_dataset(name, (1 << 20, 1 << 20), "f4")


def circle(file, name, other):
    file[name] = file["model_weights"]


def misshapen(file, name, other):
    file[name] = np.zeros((1, 4), "f4")


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (link, "is a link"),
        (soft_link, "is a link"),
        (virtual, "is a virtual dataset"),
        (external, "in external storage"),
        (bomb, "20 times the size"),
        (unwritten, "never written"),
        (circle, "limit"),
        (misshapen, r"has shape \(1, 4\), which does not fit"),
    ],
)
def test_arrays_must_lie_in_the_file_and_fit(edited, tmp_path, replace, message):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["values"] = np.ones((5, 4), "f4")

    def change(file, layers, compiled):
        name = first_kernel(file)
        del file[name]
        replace(file, name, str(tmp_path / "other.h5"))

    with pytest.raises(lm.FormatError, match=message):
        lm.load(edited(change))


def many_layers(file, layers, compiled):
    layers += [{"class_name": "ReLU", "config": {"name": f"n{i}"}} for i in range(2000)]


def deep(file, layers, compiled):
    for _ in range(20):
        layers[-1] = {"class_name": "Sequential", "config": {"layers": [layers[-1]]}}


def huge(file, layers, compiled):
    layers[-1]["config"]["units"] = 1 << 30


@pytest.mark.parametrize(
    ("change", "message"), [(many_layers, "layers, and the"), (deep, "nests"), (huge, "parameters")]
)
def test_the_limits_hold(edited, change, message):
    with pytest.raises(lm.FormatError, match=message):
        lm.load(edited(change))


def test_weights_alone_are_explained(recorded_keras, tmp_path):
    with zipfile.ZipFile(recorded_keras / "dense-3.16.keras") as archive:
        path = archive.extract("model.weights.h5", tmp_path)
    with pytest.raises(lm.FormatError, match=r"only weights.*load_weights"):
        lm.load(path)


def test_a_file_that_is_open_elsewhere_loads(recorded_keras):
    with h5py.File(recorded_keras / "dense-2.h5"):
        assert lm.load(recorded_keras / "dense-2.h5").iteration == 2


def loads_or_is_refused(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return lm.load(path)
        except lm.FormatError as error:
            assert str(path) in str(error)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_a_truncated_or_damaged_file_is_refused_or_loads(recorded_keras, tmp_path, suffix, rng):
    content, path = (recorded_keras / f"states-2.{suffix}").read_bytes(), tmp_path / "model"
    for size in (9, 600, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:size])
        assert loads_or_is_refused(path) is None
    for _ in range(6):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(8, len(content), 10)] ^= 0xFF
        path.write_bytes(damaged)
        loads_or_is_refused(path)


def leaves(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from leaves(value)


@pytest.mark.parametrize("stem", ["states-2", "nested_and_shared-3.16"])
def test_any_value_in_the_configuration_is_refused_or_loads(edited, stem, rng):
    def change(file, layers, compiled):
        places = [*leaves(layers), *leaves(compiled)]
        for i in rng.integers(len(places), size=3):
            node, key = places[i]
            node[key] = [None, -1, 1e30, "x", [], {}, [[1]], True][rng.integers(8)]

    for _ in range(8):
        loads_or_is_refused(edited(change, stem))


def test_a_mask_that_only_an_argument_gives_is_refused(edited):
    def change(file, layers, compiled):
        for layer in layers:
            if layer["class_name"] == "Embedding":
                layer["config"]["mask_zero"] = False

    with pytest.raises(lm.FormatError, match=r"\(GRU\): it is given a mask by hand"):
        lm.load(edited(change, "masked_decoder-3.16"))


def test_an_optimiser_that_has_not_started_survives_saving(edited, recorded_keras, tmp_path):
    def change(file, layers, compiled):
        del file["optimizer_weights"]

    net, record = lm.load(edited(change, "pixels-2")), np.load(recorded_keras / "pixels-2.npz")
    net.save(tmp_path / "net.lamina")
    for one in (net, again := lm.load(tmp_path / "net.lamina")):
        one.step(record["x0"], record["labels0"])
    np.testing.assert_array_equal(again.params, net.params)

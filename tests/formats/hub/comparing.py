"""Comparing a pretrained model with what `oracle.py` recorded, through public names alone."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import load_file

TEXTS = ["The cat sat on the mat.", "Héllo, World! A longer text, in Berlin, with 中文 too.", "no"]
PAIRS = [(TEXTS[0], TEXTS[1]), ("Who sat?", "The cat")]


def photographs():
    """Two smooth images of different proportions."""
    rng = np.random.default_rng(0)
    coarse = (Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8)) for _ in range(2))
    return [next(coarse).resize(size, Image.BICUBIC) for size in ((331, 250), (260, 347))]


def epsilon_for(shape):
    """The gradient at the output."""
    return np.random.default_rng(1).normal(size=tuple(shape)).astype(np.float32)


def drawn(name, shape):
    """The weights of a model that is too large to keep, from the name of each."""
    uniform = np.random.default_rng(list(name.encode())).random(shape, np.float32)
    if len(shape) > 1:
        return (uniform - 0.5) * np.float32(6 / np.prod(shape[1:]) ** 0.5)
    return uniform + 0.5 if name.endswith(("weight", "running_var")) else (uniform - 0.5) / 2


def examples(expected, scratch):
    """The texts, pairs or image files that were recorded."""
    if "pixel_values" not in expected:
        return PAIRS if expected["pairs"] else TEXTS
    paths = [scratch / f"{number}.png" for number in range(2)]
    for image, path in zip(photographs(), paths, strict=True):
        image.save(path)
    return paths


def arrays(net, expected):
    """The recorded inputs as the network takes them, and their mask."""
    if "pixel_values" in expected:
        pixels = expected["pixel_values"].transpose(0, 2, 3, 1)
        return pixels * np.array(net.normalizer.std) + np.array(net.normalizer.mean), None
    tokens, mask = expected["input_ids"], expected["attention_mask"]
    if len(net.inputs) == 1:
        return tokens, mask
    x = {"tokens": tokens, "segments": expected.get("token_type_ids", 0 * tokens)}
    return x, dict.fromkeys(x, mask)


def check_outputs(net, expected, scratch):
    """From raw texts or image files, so that the preprocessing is checked too."""
    given, mask = examples(expected, scratch), expected.get("attention_mask")
    if mask is not None:
        for row, tokens in enumerate(net.schema.encode(given)):
            assert_array_equal(tokens, expected["input_ids"][row][mask[row] > 0])
    for row, y in enumerate(net.predict(given)):
        steps = slice(mask[row].sum()) if y.ndim == 2 else slice(None)
        found, wanted = y[steps], expected["y"][row][steps]
        if expected["logarithms"]:  # Far smaller probabilities are lost to float32.
            found, wanted = np.log(found.clip(np.exp(-80))), wanted.clip(-80)
        assert_allclose(found, wanted, rtol=1e-5, atol=1e-4)
    if "generated" in expected:
        assert net.generate(TEXTS[0], tokens=12) == net.schema.decode(expected["generated"])


def check_gradients(net, expected, scratch):
    """The gradients replace the parameters, so that an export gives them the library's names."""
    x, mask = arrays(net, expected)
    net.backprop(x, epsilon_for(expected["y"].shape), mask=mask)
    net.params = net.gradients
    net.export(scratch / "gradients")
    found = {
        str(path.relative_to(scratch / "gradients").with_name(name)): array
        for path in (scratch / "gradients").rglob("*.safetensors")
        for name, array in load_file(path).items()
    }
    wanted = {name[9:]: g for name, g in expected.items() if name.startswith("gradient:")}
    # Some, such as that of the keys' bias, are 0 but for rounding.
    floor = 1e-3 * max(np.abs(g).max() for g in wanted.values())
    for name, g in wanted.items():
        assert_allclose(found[name], g, 0, 1e-3 * max(floor, np.abs(g).max()), err_msg=name)

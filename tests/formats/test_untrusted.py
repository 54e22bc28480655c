"""Native files made to do harm: each opens or gets a `FormatError`, in little work and memory.

LAMINA_FUZZED=20000 tries that many.
"""

import json
import os
import random
import tracemalloc
import warnings

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from layers.harness import all_cases

import lamina as lm
from lamina.formats import limits, native

FUZZED = int(os.environ.get("LAMINA_FUZZED", "500"))
NUMBERS = [-1, 0, 1, 2, 7, 10**3, 10**5, 10**7, 10**9, 2**31, 2**63, 10**400, 0.5, -1e308]
OTHERS = [None, True, "", "same", "0", "input", [], {}, [[]], {"@": "array", "key": "params"}]


def opened(path):
    with safetensors.safe_open(path, "numpy") as file:
        arrays = {key: file.get_tensor(key) for key in {*file.keys()} - {"crc32"}}
        return json.loads(file.metadata()["lamina"]), arrays


def forge(path, document, arrays):
    """With a checksum that matches, as a forger's would."""
    text = document if isinstance(document, str) else json.dumps(document)
    checked = arrays | {"crc32": native._checksum(text, arrays)}
    safetensors.numpy.save_file(checked, path, {"lamina": text})
    return path


def saved(net, folder, **options):
    net.save(folder / "net.lamina", **options)
    return opened(folder / "net.lamina")


def layer(kind, **fields):
    return {"@": "layer", "type": kind, "fields": fields}


def nested(kind, times, inner):
    return nested(kind, times - 1, layer(kind, inner=inner)) if times else inner


def wide():
    return lm.Sequential([lm.Dense(32), lm.Dense(40)], lm.Image(1, 1, 32), seed=0)


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


HARMFUL = {
    "needs": [layer("dense", units=10**9)],
    "2,001 layers": [layer("flatten")] * 2001,
    "2,002 layers": [layer("frozen", inner=layer("flatten"))] * 1001,
    "nests deeper": [nested("frozen", 30, layer("flatten"))],
    "operations": [nested("bidirectional", 15, layer("simple_rnn", units=1))],
}


@pytest.mark.parametrize("cause", HARMFUL)
def test_a_declaration_past_a_limit_is_refused(cause, tmp_path):
    document, arrays = saved(lm.Sequential([lm.Dense(2)], lm.Series(3, 4)), tmp_path)
    document["network"]["nodes"] = [
        {"name": str(i), "layer": one, "sources": [str(i - 1) if i else "input"]}
        for i, one in enumerate(HARMFUL[cause])
    ]
    with pytest.raises(lm.FormatError, match=cause):
        lm.load(forge(tmp_path / "forged", document, arrays))


@pytest.mark.parametrize(
    ("cause", "make"),
    [
        ("characters", lambda: " " * limits.MAX_TEXT_BYTES + "{}"),
        ("lists and objects", lambda: "[" + "[]," * 10**6 + "0]"),
        ("nests deeper", lambda: "[" * 10**5 + "]" * 10**5),
    ],
    ids=["long", "many", "deep"],
)
def test_a_document_past_a_limit_is_refused(cause, make, tmp_path):
    with pytest.raises(lm.FormatError, match=cause):
        lm.load(forge(tmp_path / "forged", f'{{"version": 1, "metadata": {make()}}}', {}))


FORGED_ROUNDING = {
    "overlapping": lambda records: records[1].update(offset=records[0]["offset"] + 1),
    "before the start": lambda records: records[0].update(offset=-1),
    "past the end": lambda records: records[1].update(offset=10**12),
    "left out": lambda records: records.pop(),
    "repeated": lambda records: records.extend(records * 1000),
    "unscaled": lambda records: records[0].pop("factors"),
    "of another's scales": lambda records: records[0].update(factors=records[1].pop("factors")),
    "a number": lambda records: records[0].update(values=5),
}


@pytest.mark.parametrize("fault", FORGED_ROUNDING)
def test_rounded_weights_that_do_not_fit_are_refused(fault, tmp_path):
    document, arrays = saved(wide(), tmp_path, precision="int8")
    assert lm.load(forge(tmp_path / "forged", document, arrays))
    FORGED_ROUNDING[fault](document["rounded"])
    with pytest.raises(lm.FormatError, match="forged"):
        lm.load(forge(tmp_path / "forged", document, arrays))


def test_what_could_not_be_read_is_not_written(tmp_path):
    net = lm.Sequential([lm.Flatten()] * 2000, 3)
    net.save(tmp_path / "net.lamina")
    with pytest.raises(lm.FormatError, match="2,001 layers"):
        net.append(lm.Flatten()).save(tmp_path / "net.lamina")
    net.metadata["notes"] = "x" * limits.MAX_TEXT_BYTES
    with pytest.raises(lm.FormatError, match="characters"):
        net.save(tmp_path / "net.lamina")
    assert len(lm.load(tmp_path / "net.lamina")) == 2000


def test_a_file_cannot_name_code_to_run(tmp_path):
    document, arrays = saved(lm.Sequential([lm.Dense(2)], 3), tmp_path)
    document["metadata"] = {
        "@": "custom",
        "name": "os.mkdir",
        "fields": {"path": str(tmp_path / "x")},
    }
    with pytest.raises(lm.FormatError, match="code of its author's own"):
        lm.load(forge(tmp_path / "forged", document, arrays))
    assert sorted(os.listdir(tmp_path)) == ["forged", "net.lamina"]


def places(tree):
    for key in range(len(tree)) if isinstance(tree, list) else list(tree):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutate(document, choose):
    """Change one value, or set an option that the file leaves at its default."""
    everywhere = list(places(document))
    parts = [p[k] for p, k in everywhere if isinstance(p[k], dict) and "fields" in p[k]]
    if parts and choose.random() < 0.6:
        part = choose.choice(parts)
        kind = lm.parts.families[part["@"]].members[part["type"]]
        options = sorted(set(lm.parts.fields(kind)) - set(lm.parts.fields(lm.Layer)))
        parent, key = part["fields"], choose.choice(options or ["name"])
    else:
        parent, key = choose.choice(everywhere)
    number = choose.choice(NUMBERS)
    donor, at = choose.choice(everywhere)
    choices = [number] * 4 + [[number] * choose.randint(1, 3), choose.choice(OTHERS), donor[at]]
    parent[key] = json.loads(json.dumps(choose.choice(choices)))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    layers = [lm.VAE(2, (3,), (3,)), lm.Output(2, l2={0: 0.1}, constraints=lm.MaxNorm(2))]
    trained = lm.Sequential(layers, 3, normalizer=lm.Standardize(), seed=0)
    trained.pretrain(np.eye(3))
    trained.fit(np.eye(3), ["a", "b", "a"])
    small = [saved(wide(), folder, precision=precision) for precision in ("bfloat16", "int8")]
    nets = [*[trained] * 20, *(case.build() for case in all_cases())]
    return [*small * 10, *(saved(net, folder) for net in nets)]


def load_mutant(seed, originals, path):
    """Whether it opens. Anything but a `FormatError` gets through."""
    choose = random.Random(seed)
    document, arrays = choose.choice(originals)
    mutate(document := json.loads(json.dumps(document)), choose)
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(lm.load(forge(path, document, arrays)))
    except lm.FormatError:
        return False


def test_mutants_open_or_are_refused_in_little_memory(originals, tmp_path):
    outcomes = []

    def load_all():
        outcomes.extend(load_mutant(seed, originals, tmp_path / "x") for seed in range(FUZZED))

    assert peak_bytes(load_all) < 200 << 20
    assert 0.05 < np.mean(outcomes) < 0.95

"""Whatever is done to a file, reading it gives a result or a `FormatError`, and nothing else."""

import json
import warnings
from contextlib import suppress
from random import Random

import pytest
from conformance.cases import NAMES
from formats.dl4j.damage import ROUNDS, damaged_bytes, damaged_json
from formats.dl4j.models import CONFIGURATION, entries_of, zipped

import lamina as lm


def refusals(read, paths):
    """The share of the files that `read` refuses."""
    verdicts = []
    for path in paths:
        verdicts.append(True)
        with (
            suppress(lm.FormatError),
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            read(path)
            verdicts[-1] = False
    return sum(verdicts) / len(verdicts)


def written(path, data):
    path.write_bytes(data)
    return path


def damaged_configurations(models, count, folder):
    """In turn within their zip, and alone."""
    random = Random(0)
    for turn in range(count * ROUNDS):
        entries = entries_of(random.choice(models))
        document = damaged_json(entries[CONFIGURATION], random)
        if turn % 2:
            yield zipped(folder / "model.zip", entries | {CONFIGURATION: document})
        else:
            yield written(folder / CONFIGURATION, json.dumps(document).encode())


def test_a_damaged_configuration(recorded, tmp_path):
    models = [recorded / name / "model.zip" for name in NAMES]
    assert refusals(lm.load, damaged_configurations(models, 300, tmp_path)) > 0.2


def test_a_damaged_configuration_of_an_old_release(shared, tmp_path):
    models = [path for path in sorted(shared.glob("dl4j/**/*.zip")) if path.stat().st_size < 9e4]
    assert refusals(lm.load, damaged_configurations(models, 150, tmp_path)) > 0.1


def test_a_damaged_zip(entries, tmp_path):
    data, random = zipped(tmp_path / "model.zip", entries).read_bytes(), Random(0)
    copies = (damaged_bytes(data, random) for _ in range(300 * ROUNDS))
    assert refusals(lm.load, (written(tmp_path / "model.zip", one) for one in copies)) > 0.7


@pytest.mark.parametrize("entry", ["coefficients.bin", "updaterState.bin", "normalizer.bin"])
def test_a_damaged_entry(recorded, tmp_path, entry):
    models = (entries_of(recorded / name / "model.zip") for name in NAMES if "norm" in name)
    models = [one for one in models if entry in one] or [
        entries_of(recorded / "handover-Adam/after5.zip")
    ]
    random = Random(0)
    copies = (
        zipped(tmp_path / "model.zip", one | {entry: damaged_bytes(one[entry], random)})
        for one in random.choices(models, k=100 * ROUNDS)
    )
    assert refusals(lm.load, copies) > 0.3


@pytest.mark.parametrize(
    ("read", "file", "start"),
    [
        (lm.dl4j.read_array, "output0.bin", b""),
        (lm.dl4j.read_dataset, "output0.bin", b"\5"),
        (lm.dl4j.read_dataset, "data.bin", b""),
    ],
    ids=["array", "DataSet", "MultiDataSet"],
)
def test_a_damaged_array_file(recorded, tmp_path, read, file, start):
    data, random = start + (recorded / "mask-rnn" / file).read_bytes(), Random(0)
    copies = (damaged_bytes(data, random) for _ in range(500 * ROUNDS))
    assert refusals(read, (written(tmp_path / "array.bin", one) for one in copies)) > 0.3

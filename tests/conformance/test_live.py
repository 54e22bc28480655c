"""DL4J itself restores, runs and trains the zips that Lamina writes: `make conformance`."""

import os
import re
import shutil
import struct
from contextlib import suppress

import numpy as np
import pytest
from conformance.cases import NAMES, Case, assert_close
from conformance.native import LAYER_CASES, NETWORKS, batch_for, sandwiched
from conformance.record import judge

import lamina as lm

pytestmark = pytest.mark.skipif(
    "LAMINA_LIVE_DL4J" not in os.environ, reason="it needs Java: run `make conformance`"
)
HANDOVERS = [name for name in NAMES if name.startswith("handover")]
# DL4J has other random numbers or an inexact gradient for these, or one side cannot train them.
PREDICTED_ONLY = re.compile(
    "attention|capsules|dropout|noise|local|space to|center loss|one class|subset|stack series"
)


def write_batch(path, x, y):
    """A MultiDataSet with no masks."""
    data = struct.pack(">4i", len(x), len(y), 0, 0)
    for array in (*x, *y):
        lm.dl4j.write_array(path, array)
        data += path.read_bytes()
    path.write_bytes(data)


@pytest.fixture(scope="module")
def replayed(recorded, tmp_path_factory):
    """One run of the judge on everything that we write: the JVM is slow to start."""
    root = tmp_path_factory.mktemp("written")

    def put(name, net, data=None):
        (root / name).mkdir()
        net.export(root / name / "model.zip")
        return shutil.copy(data, root / name) if data else root / name / "data.bin"

    for name in NAMES:
        case = Case(recorded / name)
        put(name, case.net, case.folder / "data.bin")
        if name in HANDOVERS:
            case.train(5)
            put(f"{name}-halfway", case.net, case.folder / "data.bin")

    def declare(name, net, x, y):
        write_batch(put(name, net), x, y)
        net.save(root / name / "declared.lamina")

    for name, build in NETWORKS.items():
        net = build()
        x, y = batch_for(net, np.random.default_rng(0))
        net.step(dict(zip(net.inputs, x, strict=True)), dict(zip(net.outputs, y, strict=True)))
        declare(f"{name}-native", net, x, y)
    for name, case in LAYER_CASES.items():
        net, x = sandwiched(case), case.inputs()
        y = case.labels(net, x)
        inputs = [one * 1.0 for one in (x.values() if isinstance(x, dict) else [x])]
        with suppress(lm.FormatError):
            declare(f"{name}-sandwiched", net, inputs, inputs if y is None else [y])
    judge("replay", root)
    return root


def restored(folder, model="model.zip"):
    failure = folder / "failure.txt"
    assert (folder / "output0.bin").exists(), failure.read_text()
    return Case(folder, model)


@pytest.mark.parametrize("name", NAMES)
def test_dl4j_computes_the_same_from_our_copy_of_its_model(recorded, replayed, name):
    case = restored(replayed / name)
    assert case.has("after3") or not (recorded / name / "after3.bin").exists()
    assert_close(case.recorded("output0"), lm.dl4j.read_array(recorded / name / "output0.bin"))
    case.assert_training(log_scale=False)


@pytest.mark.parametrize("name", HANDOVERS)
def test_five_steps_here_and_five_in_dl4j_are_ten_in_dl4j(recorded, replayed, name):
    case = Case(recorded / name)
    case.net.params[:] = restored(replayed / f"{name}-halfway").recorded("after5").ravel()
    case.assert_params("after10", log_scale=True)


def assert_agrees_with_its_declaration(folder, trained):
    declared, theirs = restored(folder, "declared.lamina"), Case(folder)
    theirs.assert_outputs()
    for ours, read_back in zip(declared.outputs(), theirs.outputs(), strict=True):
        assert_close(ours.ravel(), read_back.ravel())
    if trained:
        assert declared.has("after3"), (folder / "failure.txt").read_text()
        theirs.net.params[:] = theirs.recorded("after3").ravel()
        declared.train(3)
        assert_close(theirs.outputs()[0], declared.outputs()[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_dl4j_runs_and_goes_on_training_a_network_declared_here(replayed, name):
    assert_agrees_with_its_declaration(replayed / f"{name}-native", not PREDICTED_ONLY.search(name))


@pytest.mark.parametrize("name", LAYER_CASES)
def test_each_layer_is_refused_or_means_the_same_in_dl4j(replayed, name):
    folder = replayed / f"{name}-sandwiched"
    if (folder / "model.zip").exists():
        assert_agrees_with_its_declaration(folder, not PREDICTED_ONLY.search(name))
    else:
        with pytest.raises(lm.FormatError, match="DL4J cannot express"):
            sandwiched(LAYER_CASES[name]).export(folder / "model.zip")

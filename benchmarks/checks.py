"""Checks that the engines in a comparison ran the same network."""

import math
from collections.abc import Mapping

import numpy as np

from benchmarks.engines import DEVICE
from benchmarks.networks import Workload
from benchmarks.workers import Trace


class MismatchError(Exception):
    """The engines did different work, so their times mean nothing."""


def check_training(workload: Workload, traces: Mapping[str, Trace]) -> None:
    """Each has the workload's parameters, starts from the same loss, and brings it down."""
    expected = workload.parameter_count()
    for engine, (parameters, first, last) in traces.items():
        if parameters != expected:
            raise MismatchError(f"{engine} trains {parameters} parameters, not {expected}")
        if not last < first:
            raise MismatchError(f"{engine}'s loss did not fall: it went from {first} to {last}")
    firsts = {engine: trace.first for engine, trace in traces.items()}
    # Each engine draws its own VAE noise, and a GPU's products keep only 11 bits by default.
    tolerance = 1e-4 if workload.supervised and DEVICE == "cpu" else 1e-2
    if not math.isclose(min(firsts.values()), max(firsts.values()), rel_tol=tolerance):
        raise MismatchError(f"the same weights gave different losses: {firsts}")


def check_outputs(outputs: Mapping[str, np.ndarray]) -> None:
    (reference, expected), *others = outputs.items()
    for engine, output in others:
        if output.shape != expected.shape or not np.allclose(output, expected, 1e-3, 1e-4):
            raise MismatchError(f"{engine} and {reference} predict differently")

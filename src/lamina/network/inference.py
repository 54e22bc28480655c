"""Where the pickles of version 1 look for `Predictor`."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "Predictor":
        raise AttributeError(name)
    return importlib.import_module("lamina.execution.inference").Predictor

"""The options of a whole network."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

import numpy as np

from lamina.backends.base import WORKSPACES, Settings
from lamina.data.normalizers import Normalizer
from lamina.errors import ConfigError, suggest
from lamina.layers.parameters import ParameterOptions
from lamina.validation import Coerce, Count, Limit


def _dtype_name(value: Any) -> str:
    if value in ("float32", "float64", np.float32, np.float64, float):
        return str(np.dtype(value))
    raise ConfigError(f"it must be 'float32' or 'float64', not {value!r}.")


class Options(ParameterOptions, abstract=True, named="network", version_1={"align_series": False}):
    """The defaults for the layers' options, and the options that only a network takes.

    Attributes:
        seed: Decides the first weights, every random draw and the shuffling. By default, random.
        precision: "bfloat16" lets products round their operands, where the hardware gains by it.
        cache: "none" recomputes activations in the backward pass, to save memory.
        workspace: False gives every tensor its own memory; `{"cache": False}` does so for one kind.
        truncate: The steps in each piece of a series, for truncated backpropagation.
        align_series: Whether strides, windows and positions count from each series' first present
            step, so that padding before it gives what padding after it gives. Positions then skip
            masked steps inside a series too.
        normalizer: Scales the inputs, and the labels if it was fitted to them.
        reduction: Whether the loss is the mean or the sum over a batch's examples.
    """

    _: KW_ONLY
    seed: Annotated[int, Limit(ge=-(2**63), lt=2**64)] | None = None
    dtype: Annotated[Any, Coerce(_dtype_name)] = "float32"
    backend: Literal["native", "numpy", "jax"] = "native"
    precision: Literal["bfloat16"] | None = None
    cache: Literal["all", "none"] = "all"
    workspace: bool | dict[str, bool] = True
    truncate: Count | None = None
    align_series: bool = True
    normalizer: Normalizer | None = None
    reduction: Literal["mean", "sum"] = "mean"

    def check(self) -> None:
        for kind in self.workspace if isinstance(self.workspace, dict) else ():
            if kind not in WORKSPACES:
                raise ConfigError(f"There is no workspace {kind!r}. {suggest(kind, WORKSPACES)}")

    def settings(self) -> Settings:
        shared = self.workspace
        if isinstance(shared, bool):
            shared = dict.fromkeys(WORKSPACES, shared)
        unshared = frozenset(kind for kind, on in shared.items() if not on)
        return Settings(np.dtype(self.dtype), unshared, self.precision)

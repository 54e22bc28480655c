"""One Keras object's options, with a record of those that have been read."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lamina.errors import ConfigError

Choice = TypeVar("Choice")
_REQUIRED: Any = object()

# Keras 1's names for options, and those that changed later.
_RENAMED = {
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "dim_ordering": "data_format",
    "bias": "use_bias",
    "p": "rate",
    "sigma": "stddev",
    "length": "size",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer",
    "W_constraint": "kernel_constraint",
    "b_constraint": "bias_constraint",
    "batch_input_shape": "batch_shape",
    "lr": "learning_rate",
}
# These decide only first values, speed, or what follows from the input's shape.
_WITHOUT_EFFECT = {
    *("name", "trainable", "dtype", "seed", "autocast", "batch_shape", "input_dtype"),
    *("input_shape", "input_dim", "input_length", "init", "inner_init", "forget_bias_init"),
    *("beta_init", "gamma_init", "unit_forget_bias", "unroll", "implementation", "consume_less"),
    *("synchronized", "fused", "use_cudnn", "jit_compile", "is_legacy_optimizer"),
}


class UnsupportedError(ConfigError):
    """Something in a Keras model that Lamina has no counterpart of."""


@dataclass
class Findings:
    """What is known about the file while it is read, and what is wrong with it so far.

    Attributes:
        problems: Each prevents predictions.
        untrainable: Each would make training differ from Keras's.
    """

    version: tuple[int, ...]
    tf_keras: bool
    theano: bool
    custom: Mapping[str, Any]
    problems: list[str] = field(default_factory=list)
    untrainable: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def recurrence_ends_masks(self) -> bool:
        """Since Keras 3.16 no mask gets past a recurrent layer or `TimeDistributed`."""
        return self.version >= (3, 16)

    def supplied(self, *names: str) -> Any:
        """What `custom` has under the first of these names, with or without its package."""
        spellings = (one for name in names for one in (name, name.split(">")[-1]))
        return next((self.custom[one] for one in spellings if one in self.custom), None)


def request(name: str, example: str) -> str:
    """The sentence that shows how to supply a user's own class or function."""
    return f"Write it for Lamina, and pass custom={{{json.dumps(name[:100])}: {example}}}"


def plain(value: Any) -> Any:
    """The value without the tags by which Keras marks tuples, slices and arrays."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    tag, inner = value.get("class_name"), value.get("config")
    if tag == "__tuple__":
        return plain(value["items"] if "items" in value else value["config"]["value"])
    if tag in ("__numpy__", "__tensor__"):
        return value["config"]["value"] if inner else value["value"]
    if tag == "__ellipsis__":
        return "..."
    return plain(inner) if tag == "__slice__" else {key: plain(v) for key, v in value.items()}


class Config:
    """A Keras object: its class and its options. Null is the same as absent."""

    def __init__(self, described: Any) -> None:
        if isinstance(described, str):
            described = {"class_name": described, "config": {}}
        if "class_name" not in described:  # Keras 1 names the class among its options.
            described = {"class_name": described["name"], "config": described}
        options: Any = described.get("config") or {}
        self.kind: str = described["class_name"].split(">")[-1]
        if self.kind == "function":
            self.kind, options = options.split(">")[-1], {}
        self.json: dict[str, Any] = options if isinstance(options, dict) else {"layers": options}
        self._options = {_RENAMED.get(key, key): value for key, value in self.json.items()}
        self._read: set[str] = set()

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        self._read.add(key)
        value = self._options.get(key)
        if value is None and default is _REQUIRED:
            raise UnsupportedError(f"its option {key} is missing")
        return default if value is None else value

    def __getitem__(self, key: str) -> Any:
        return self.get(key)

    def choice(self, key: str, choices: Mapping[Any, Choice], default: Any = _REQUIRED) -> Choice:
        """What the option's value stands for, if it is one of those that are supported."""
        value = self.get(key, default)
        if isinstance(value, list | dict) or value not in choices:
            raise UnsupportedError(f"{key}={value!r:.60} is not supported")
        return choices[value]

    def absorb(self, key: str) -> "Config":
        """The object under this key, whose options now count as its own too."""
        inner = Config(self[key])
        self._options = inner._options | self._options
        self.json = inner.json | self.json
        return inner

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def unread(self) -> list[str]:
        """The options that are set and may have an effect, but that nothing has asked for."""
        return [
            f"{key:.60}={value!r:.60}"
            for key, value in self._options.items()
            if value
            and key not in self._read
            and key not in _WITHOUT_EFFECT
            and not key.endswith(("_initializer", "_regularizer", "_constraint"))
        ]

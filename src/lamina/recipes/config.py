"""The file given to `lamina train --config`."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Any, Literal

from lamina.data.normalizers import Normalizer
from lamina.errors import ConfigError, suggest
from lamina.extras import require
from lamina.layers.base import Layer
from lamina.layers.output import Output
from lamina.layers.parameters import ParameterOptions
from lamina.layers.topology import error_context
from lamina.validation import Coerce, Count, Natural

LARGEST_FILE = 1 << 20
MOST_VALUES = 100_000
DEEPEST = 50
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
TRAINING = ("epochs", "batch_size")


class Config(ParameterOptions, abstract=True):
    """A network and how to train it. What is left out is chosen to suit the data.

    Attributes:
        layers: The chain of layers. An output layer is added if it ends without one, and is given
            its `units` if it lacks them.
    """

    _: KW_ONLY
    layers: Annotated[tuple[Layer, ...], Coerce(tuple)] | None = None
    normalizer: Annotated[Literal["none"] | Normalizer, Coerce(lambda x: _normalizer(x))] | None = (
        None
    )
    seed: Natural | None = None
    dtype: Literal["float32", "float64"] | None = None
    cache: Literal["all", "none"] | None = None
    truncate: Count | None = None
    epochs: Count | None = None
    batch_size: Count | None = None

    @classmethod
    def read(cls, path: Path, outputs: int) -> "Config":
        """The configuration in a YAML or JSON file, for data that calls for `outputs` outputs."""
        with error_context(str(path)):
            document = _with_numbers(_parsed(path), itertools.count())
            if isinstance(document, list):
                document = {"layers": document}
            if not isinstance(document, dict):
                raise ConfigError("it must hold options by name, such as 'layers' and 'epochs'.")
            options = {str(name): value for name, value in document.items() if name != "$schema"}
            if options.get("layers") is not None:
                options["layers"] = _layers(options["layers"], outputs)
            return cls(**options)

    def network_options(self) -> dict[str, Any]:
        """The network's keyword arguments that are set."""
        options = self.given()
        if self.normalizer == "none":
            options["normalizer"] = None
        return {name: one for name, one in options.items() if name not in ("layers", *TRAINING)}


def _normalizer(value: Any) -> Any:
    return value if value == "none" else Normalizer.of(value)


def _layers(entries: Any, outputs: int) -> list[Layer]:
    if not isinstance(entries, list):
        raise ConfigError("'layers' must be a list, with entries like {type: dense, units: 8}.")
    layers = []
    for index, entry in enumerate(entries):
        entry = {"type": entry} if isinstance(entry, str) else entry
        with error_context(f"layer {index}"):
            if isinstance(entry, dict) and "type" not in entry:
                first = next(iter(entry), "")
                raise ConfigError(f"it needs a 'type'. {suggest(first, Layer.members)}")
            if isinstance(entry, dict) and str(entry["type"]).lower() == Output.saved_as:
                entry = {"units": outputs} | entry
            layers.append(Layer.of(entry))
    return layers


def _with_numbers(value: Any, seen: Iterator[int], depth: int = 0) -> Any:
    """Text without outer spaces, and numbers for numerals: PyYAML takes 1e-3 for text."""
    if next(seen) > MOST_VALUES or depth > DEEPEST:
        raise ConfigError("it is nested too deeply, or its aliases repeat too much.")
    if isinstance(value, list):
        return [_with_numbers(one, seen, depth + 1) for one in value]
    if isinstance(value, dict):
        return {
            key: one if key in ("name", "target") else _with_numbers(one, seen, depth + 1)
            for key, one in value.items()
        }
    if isinstance(value, str):
        return float(value) if NUMBER.fullmatch(value.strip()) else value.strip()
    return value


def _parsed(path: Path) -> Any:
    if path.stat().st_size > LARGEST_FILE:
        raise ConfigError("it is over 1 MB, too large for a configuration.")
    try:
        data = path.read_bytes()
        if path.suffix.lower() == ".json":
            return json.loads(data, object_pairs_hook=_without_repeats)
        return _parsed_yaml(data)
    except json.JSONDecodeError as error:
        raise ConfigError(f"line {error.lineno} is not valid JSON: {error.msg}.") from None
    except UnicodeDecodeError:
        raise ConfigError("it is not UTF-8. Save it as that.") from None
    except RecursionError:
        raise ConfigError("it is nested too deeply.") from None


def _parsed_yaml(data: bytes) -> Any:
    yaml = require("yaml", "data")

    def mapping(loader: Any, node: Any) -> Any:
        _without_repeats([(key.value, None) for key, _ in node.value if isinstance(key.value, str)])
        return loader.construct_mapping(node, deep=True)

    loader = type("Loader", (yaml.SafeLoader,), {})
    yaml.add_constructor("tag:yaml.org,2002:map", mapping, loader)
    try:
        return yaml.load(data, loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise ConfigError(f"line {line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"it is not UTF-8 text: {error.reason}.") from None
    except ValueError as error:  # A key given twice, or something like a date that is none.
        raise ConfigError(str(error)) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers would let the last of two values win in silence."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ConfigError(f"{name!r} is given twice. Remove one.")
        found[name] = value
    return found

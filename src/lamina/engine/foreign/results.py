"""What is wrong with the results of users' code."""

from typing import Any

from lamina.errors import ConfigError, ShapeError


def returned(result: Any, label: str) -> Any:
    if result is None:
        raise ConfigError(f"{label} returned None. It must return its result.")
    return result


def wrong_shape(label: str, got: Any, wanted: Any) -> ShapeError:
    return ShapeError(f"{label} returned shape {got}, where {wanted} is needed.")


def impure(label: str, advice: str) -> ConfigError:
    return ConfigError(
        f"{label} computes something different each time that it runs, and traced code runs "
        f"only once. Draw random numbers from `context.random`{advice}."
    )

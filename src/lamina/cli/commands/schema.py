"""`lamina schema`."""

import json
from typing import Any


def schema() -> None:
    """Print the JSON Schema of train's --config file."""
    # It imports pydantic, which the other commands start without.
    from lamina.cli.config_schema import config_schema

    print(_dumped(config_schema()))


def _dumped(value: Any, depth: int = 0) -> str:
    """JSON with a line for each part, so that a change to one shows as one line."""
    flat, indent = json.dumps(value), "\n" + " " * depth
    if depth > 3 or len(flat) < 80 or not isinstance(value, dict | list):
        return flat
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_dumped(one, depth + 1)}" for key, one in value.items()]
    else:
        items = [_dumped(one, depth + 1) for one in value]
    return flat[0] + ",".join(f"{indent} {item}" for item in items) + indent + flat[-1]

"""Finding the Ray cluster, or starting one that stays inside this machine."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants

_OWN = "lamina-local"
"""The label of a node that `connect` started."""


@contextmanager
def confined() -> Iterator[None]:
    """Ray nodes that start within it listen on loopback alone, and contact no other host.

    Two of Ray's habits have no option. On Linux it swaps 127.0.0.1 for a routable address, by a
    switch that it reads when it is imported. And with the dashboard and usage statistics both off,
    the dashboard's process still starts, and asks three clouds' metadata services where it is.
    """
    environment = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


def connect() -> None:
    """Keep Ray's connection; or else go to `RAY_ADDRESS`; or else start a local cluster."""
    if ray.is_initialized():
        return
    if os.environ.get("RAY_ADDRESS", "") not in ("", "local"):
        ray.init(logging_level=logging.WARNING)
        return
    with confined():
        ray.init(
            "local",
            include_dashboard=False,
            resources={"TPU": 0},  # On finding one, Ray would ask a metadata service about it.
            labels={_OWN: "true"},
            logging_level=logging.WARNING,
        )


def nodes() -> list[dict[str, Any]]:
    """Ray's descriptions of the nodes that are alive."""
    return [one for one in ray.nodes() if one["Alive"]]  # type: ignore[no-untyped-call]


def is_own() -> bool:
    """Whether the cluster is the local one, where nothing competes for the processors."""
    return any(_OWN in one["Labels"] for one in nodes())

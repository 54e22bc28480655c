"""What training has to say about frozen layers, once each."""

import logging
import warnings

from lamina.layers.base import Layer
from lamina.layers.topology import Node, upstream
from lamina.layers.wrappers import Frozen, unwrapped
from lamina.network.blueprint import Blueprint

logger = logging.getLogger("lamina")


def is_frozen(layer: Layer) -> bool:
    return any(isinstance(one, Frozen) for one in unwrapped(layer))


def _holds_frozen(layer: Layer) -> bool:
    return isinstance(layer, Frozen) or any(map(_holds_frozen, layer.children()))


def _blocks(layer: Layer) -> bool:
    return any(isinstance(one, Frozen) and not one.backprop for one in unwrapped(layer))


class Notices:
    def __init__(self) -> None:
        self._given: set[tuple[str, str]] = set()

    def _first(self, subject: str, node: Node) -> bool:
        new = (subject, node.name) not in self._given
        self._given.add((subject, node.name))
        return new

    def training(self, blueprint: Blueprint) -> None:
        """The network is about to be trained."""
        reached = set(blueprint.outputs)
        for node in reversed(blueprint.nodes):
            if node.name in reached and not _blocks(node.layer):
                reached.update(node.feeders)
        for node in blueprint.nodes:
            if _holds_frozen(node.layer) and self._first("run", node):
                logger.info("%s is frozen: in training it runs in test mode.", node.label)
            if _blocks(node.layer) and self._first("starved", node):
                cut_off = upstream(blueprint.nodes, node.feeders) - reached
                slots = [
                    s for s in blueprint.slots if s.node.name in cut_off and not s.param.frozen
                ]
                if starved := list(dict.fromkeys(slot.node.label for slot in slots)):
                    reached |= cut_off
                    warnings.warn(
                        f"{node.label} has backprop=False, so no gradient reaches "
                        f"{', '.join(starved)}. Freeze those too, or use backprop=True.",
                        stacklevel=2,
                    )

    def trained_directly(self, node: Node) -> None:
        if self._first("trained", node):
            logger.info("%s is frozen: training it changes nothing.", node.label)

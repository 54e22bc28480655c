"""What training has to say about layers that will not learn, once each."""

import logging
import warnings
from collections.abc import Iterable, Sequence

from lamina.layers.base import Layer, within
from lamina.layers.subgraph import Subgraph
from lamina.layers.topology import Node, upstream
from lamina.layers.wrappers import Frozen, unwrapped
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network

logger = logging.getLogger("lamina")


class Notices:
    def __init__(self, network: Network) -> None:
        self._given = network.notified

    def _first(self, subject: str, node: Node) -> bool:
        new = (subject, node.name) not in self._given
        self._given.add((subject, node.name))
        return new

    def training(self, blueprint: Blueprint) -> None:
        """The network is about to be trained."""
        fed: set[str] = set()
        _pass_back(blueprint.nodes, blueprint.outputs, "", fed)
        for node in blueprint.nodes:
            inside = within(node.layer)
            if any(isinstance(one, Frozen) for one in inside) and self._first("run", node):
                logger.info("%s is frozen: in training it runs in test mode.", node.label)
            if any(map(_blocks, inside)) and self._first("starved", node):
                before = upstream(blueprint.nodes, [node.name])
                starved = {
                    path: slot.node.label
                    for slot in blueprint.slots
                    if slot.node.name in before
                    and not slot.param.frozen
                    and (path := f"{slot.node.name}_{slot.param.owner}") not in fed
                }
                if starved:
                    fed.update(starved)
                    warnings.warn(
                        f"{node.label} has backprop=False, so no gradient reaches "
                        f"{', '.join(dict.fromkeys(starved.values()))}. Freeze those too, or use "
                        "backprop=True.",
                        stacklevel=2,
                    )

    def trained_directly(self, node: Node) -> None:
        if self._first("trained", node):
            logger.info("%s is frozen: training it changes nothing.", node.label)


def _blocks(layer: Layer) -> bool:
    return isinstance(layer, Frozen) and not layer.backprop


def _pass_back(nodes: Sequence[Node], outputs: Iterable[str], path: str, fed: set[str]) -> set[str]:
    """The names that the outputs' gradient reaches. Adds the layers' paths to `fed`."""
    reached = set(outputs)
    for node in reversed(nodes):
        if node.name in reached:
            own, layers = f"{path}{node.name}_", unwrapped(node.layer)
            fed.add(own)
            sources, core = node.source_names, layers[-1]
            if any(map(_blocks, layers)):
                continue
            if isinstance(core, Subgraph):
                inner = _pass_back(core.order, [core.output], own, fed)
                sources = [s for s, name in zip(sources, core.inputs, strict=True) if name in inner]
            reached.update(sources)
    return reached

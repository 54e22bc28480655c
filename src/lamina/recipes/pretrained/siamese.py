"""Labelled pairs on an embedding model: one encoder embeds each text, and the two are compared.

Reimers and Gurevych 2019, arXiv:1908.10084. Such a model has never seen two texts as one sequence.
"""

from typing import Any

from lamina.data.texts.corpus import Corpus
from lamina.data.texts.schema import PAIR_INPUTS, TextSchema
from lamina.formats.hub.published import ATTACHED
from lamina.formats.hub.transformers.sentences import MODULES
from lamina.inspection import editing
from lamina.layers.merging import L2Distance, Maximum, Merge, Multiply, Subtract
from lamina.layers.norms import L2Normalize
from lamina.layers.scaling import ScaleBy
from lamina.layers.subgraph import Rescale
from lamina.layers.topology import Shared
from lamina.model import Graph
from lamina.network.inputs import Tokens

_COMPARISON = "comparison"


def suits(net: Graph, corpus: Corpus) -> bool:
    """Whether the texts are pairs, and the model was published as one that embeds sentences."""
    embeds = ATTACHED + MODULES in net._network.attachments and not net._blueprint.heads
    return embeds and all(isinstance(text, tuple) for text in corpus.texts)


def comparing(encoder: Graph) -> Graph:
    """Gives the cosine, `u * v` and `|u - v|` of a pair's embeddings, brought to length 1."""
    blueprint, (embedding,) = encoder._blueprint, encoder.outputs
    first, second = PAIR_INPUTS
    twins = {first: second} | {name: f"second_{name}" for name in blueprint.entries}
    # Without its input of segments, a text is all in the first.
    entries: dict[str, tuple[Any, ...]] = {
        name: (layer, *(source for source in sources if source in twins))
        for name, (layer, *sources) in blueprint.entries.items()
    }
    entries |= {
        twins[name]: (Shared(name), *(twins[source] for source in sources))
        for name, (_, *sources) in entries.items()
    }
    (width,) = blueprint.shapes[embedding]
    assert width is not None
    entries |= {
        "u": (L2Normalize(), embedding),
        "v": (L2Normalize(), twins[embedding]),
        "distance": (L2Distance(), "u", "v"),
        "squared_distance": (Multiply(), "distance", "distance"),
        "cosine": (Rescale(multiply=(-0.5,), add=(1.0,)), "squared_distance"),
        "product": (Multiply(), "u", "v"),
        # As large as the differences, so that one penalty suits both.
        "scaled_product": (ScaleBy(width**0.5), "product"),
        "u_less_v": (Subtract(), "u", "v"),
        "v_less_u": (Subtract(), "v", "u"),
        "difference": (Maximum(), "u_less_v", "v_less_u"),
        _COMPARISON: (Merge(), "cosine", "scaled_product", "difference"),
    }
    inputs = dict.fromkeys(PAIR_INPUTS, Tokens())
    net = encoder._sibling(editing.rewire(encoder._network, inputs, entries, [_COMPARISON]))
    assert isinstance(encoder.schema, TextSchema)
    net.schema = encoder.schema.with_fields(segments=False, separate=True)
    return net

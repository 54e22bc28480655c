"""Published models, from the Hugging Face hub or a folder.

A family's file declares its nodes and the names of their weights. `fetching`, `config` and
`weights` serve every family, and `timm` all of timm's.
"""

from lamina.formats.hub import resnet, timm
from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.fetching import Source
from lamina.formats.hub.published import Published

TIMM_FAMILIES: dict[str, timm.Family] = dict.fromkeys(resnet.ARCHITECTURES, resnet.declare)


def read(source: Source, size: int | None = None) -> Published:
    """The model in a folder, or else the one with this name on the hub."""
    return timm.read(HubConfig.of(source), TIMM_FAMILIES, size)

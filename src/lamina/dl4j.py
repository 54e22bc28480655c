"""DL4J's arrays and data sets, as `lm.dl4j`."""

from lamina.formats.dl4j import *  # noqa: F403
from lamina.formats.dl4j import __all__ as __all__

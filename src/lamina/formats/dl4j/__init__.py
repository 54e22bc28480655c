"""DL4J's model files, arrays and data sets, with no JVM.

`lm.load` opens a model, and `net.export("model.zip")` writes one.
"""

from lamina.formats.dl4j import missing as _missing  # noqa: F401 (native files may hold its parts)
from lamina.formats.dl4j.arrays import read_array, read_dataset, write_array

__all__ = ["read_array", "read_dataset", "write_array"]

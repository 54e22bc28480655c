"""How each primitive that has a kernel is launched. A new file here is found by itself.

The kernels' operands and entries are described in the headers of native/kernels.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

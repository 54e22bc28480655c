import subprocess
import sys

EVERY_PART_IS_KNOWN = """
import importlib, pkgutil, lamina as lm
from lamina.parts import families

def names():
    return {(family, name) for family, base in families.items() for name in base.members}

at_first = names()
for package in (lm.data, lm.layers, lm.nn, lm.formats.dl4j):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
assert names() == at_first, names() - at_first
"""


def test_a_fresh_process_knows_every_part_that_a_file_may_name():
    subprocess.run([sys.executable, "-c", EVERY_PART_IS_KNOWN], check=True)

"""What is needed only now and then is imported on use."""

import subprocess
import sys

EXTRAS = {"pydantic", "sklearn", "plotly", "onnx", "h5py", "tokenizers", "fastapi", "ray", "PIL"}
READERS = {f"lamina.formats.{name}" for name in ("hub", "keras", "onnx", "pytorch", "dl4j.reading")}
READERS.add("lamina.layers.operators.families")
RECIPES = {f"lamina.recipes.{name}" for name in ("job", "anomalies.recipe", "forecasting.recipe")}
CODE = """
import sys, lamina
print(*sys.modules)
print(*lamina.data.Schema.members)
import lamina.cli.app
print(*sys.modules)
import lamina.recipes.anomalies.recipe, lamina.recipes.forecasting.recipe
print(*lamina.data.Schema.members)
"""


def test_the_package_and_the_command_start_with_little():
    lines = subprocess.check_output([sys.executable, "-c", CODE], text=True).splitlines()
    package, schemas, command, all_schemas = (set(line.split()) for line in lines)
    assert not package & {*EXTRAS, *READERS, *RECIPES, "numpy.random", "lamina.serving", "typer"}
    assert not command & {*EXTRAS, *READERS, "numpy.random"}
    assert schemas == all_schemas  # So a saved forecaster opens.

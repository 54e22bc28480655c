import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

import lamina as lm

DOCS = Path(__file__).parents[2] / "docs"
TRAIN = "train fruit.csv --label size --config"


@pytest.fixture(scope="module")
def published():
    return json.loads((DOCS / "config.schema.json").read_text("utf-8"))


def test_the_published_schema_is_current(lamina, published):
    assert lamina("schema").json == published, "Run: make snapshots"


@pytest.mark.parametrize("name", ["net.yaml", "net.json"])
def test_the_manuals_example_is_valid_and_is_followed(lamina, fruit, published, name):
    text = re.search(
        r"```yaml\n(.*?)```", (DOCS / "guides/command-line.md").read_text("utf-8"), re.S
    )[1]
    jsonschema.validate(yaml.safe_load(text), published)
    Path(name).write_text(text if name == "net.yaml" else json.dumps(yaml.safe_load(text)))
    assert lamina(f"{TRAIN} {name} --epochs 2").status == 0
    net = lm.load("model.lamina")
    assert [view.layer for view in net] == [lm.Dense(32, "relu"), lm.Dropout(0.2), lm.Output(2)]
    assert (net.epoch, net.iteration) == (2, 8)


def test_an_output_is_added_and_exponents_are_numbers(lamina, fruit):
    Path("c.yml").write_text("layers: [{type: dropout, rate: 1e-1}]\nnormalizer: none\nepochs: 1")
    assert lamina(f"{TRAIN} c.yml").status == 0
    net = lm.load("model.lamina")
    assert [view.layer for view in net] == [lm.Dropout(0.1), lm.Output(2)]
    assert net.normalizer is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layers: [{type: dens, units: 3}]", "layer 0: There is no layer 'dens'. Did you mean"),
        ("layers: [{type: dense, unit: 3}]", "no option 'unit'. Did you mean 'units'?"),
        ("layers: [{type: dense, units: 0}]", "units cannot be 0"),
        ("layers: [{dense: 3}]", "it needs a 'type'"),
        ("updater: adamm", "Did you mean 'adam"),
        ("epoch: 3", "Did you mean 'epochs'?"),
    ],
)
def test_the_schema_and_the_command_refuse_the_same(lamina, fruit, published, text, message):
    assert not jsonschema.Draft202012Validator(published).is_valid(yaml.safe_load(text))
    Path("c.yaml").write_text(text)
    assert message in lamina(f"{TRAIN} c.yaml").err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.yaml", "epochs: 1\nepochs: 2", "c.yaml: 'epochs' is given twice"),
        ("c.yaml", "layers:\n\t- dense", "line 2 is not valid YAML"),
        ("c.json", '{"epochs": 1,\n}', "is not valid JSON"),
        ("c.yaml", "layers: &a [*a]", "nested too deeply|not valid YAML"),
        ("c.yaml", "seed: !!python/name:os.getcwd ''", "not valid YAML"),
        ("c.yaml", "layers: [{type: output, units: 5}]", "5 units, but the labels call for 2"),
        ("c.yaml", "layers: [{type: conv2d, filters: 2}]", "c.yaml: layer 0.*needs an image"),
    ],
)
def test_faults_name_the_file_and_place(lamina, fruit, name, text, message):
    Path(name).write_text(text)
    finished = lamina(f"{TRAIN} {name}")
    assert finished.status == 1
    assert re.search(message, finished.err)

"""The manual's table of DL4J's classes, made from the reader's tables and the recorded cases.

In `tests/`, `python -m conformance.catalogue` writes the page again.
"""

import io
import re
import tarfile
import zipfile
from collections import defaultdict
from pathlib import Path

from conformance.cases import DIFFERENCES, GRADIENT, NAMES, STEPS
from conformance.record import RECORDED

import lamina as lm
from lamina.formats.dl4j.json_object import short_name
from lamina.formats.dl4j.reading import steps
from lamina.formats.dl4j.tables import functions, options, randomness, updaters
from lamina.formats.dl4j.tables.preprocessors import PREPROCESSORS
from lamina.nn.schedules import Fixed

PAGE = Path(__file__).parents[2] / "docs" / "dl4j" / "classes.md"
INTRODUCTION = """\
# DL4J's classes

Every class that Lamina reads from a [DL4J model](index.md), and what it becomes. Any other needs
[`custom`](index.md#your-own-java-classes). `tests/conformance/catalogue.py` generates this page.

| column | meaning |
|---|---|
| reads | ✓: a model with this class predicts what DL4J 1.0.0-M2.1 recorded, to 10⁻⁶ in float64 |
| trains | ✓: its gradient and three steps agree too. Or [why not](differences.md#training) |
| writes | ✓: `export` writes it |

"Not compared" marks what the recorded cases do not cover.
"""
TABLES = {
    "Layers and vertices": [steps.LAYERS],
    "Activations": [functions.ACTIVATIONS],
    "Losses": [functions.LOSSES],
    "Reconstruction distributions": [functions.RECONSTRUCTIONS],
    "Updaters": [updaters.UPDATERS],
    "Schedules": [updaters.SCHEDULES],
    "Dropout, weight noise and constraints": [
        randomness.DROPOUTS,
        randomness.WEIGHT_NOISES,
        options.CONSTRAINTS,
    ],
    "Initialisers and their distributions": [randomness.INITIALIZERS, randomness.DISTRIBUTIONS],
}
SUBMODULES = ("activations", "losses", "initializers", "noise")
# The reader and the writer treat these apart from the tables.
UNLISTED = {"GravesBidirectionalLSTM": '`lm.Bidirectional(lm.LSTM(peepholes=True), "add")`'}


def evidence():
    """For each class, how training differs in each case that has it: None where DL4J cannot."""
    with tarfile.open(RECORDED) as archive:
        files = {file.name: archive.extractfile(file).read() for file in archive}
    found = defaultdict(list)
    for name in NAMES:
        reasons = {
            reason
            for reason, one in DIFFERENCES.items()
            if re.fullmatch(one.pattern, name) and one.records & {GRADIENT, STEPS}
        }
        model = zipfile.ZipFile(io.BytesIO(files[f"{name}/model.zip"]))
        text = model.read("configuration.json").decode()
        for java in set(re.findall(r'"(?:@class|type)" : "(.*?)"', text)):
            found[short_name(java)].append(reasons if f"{name}/after3.bin" in files else None)
    return found


def public_name(part):
    if part is Fixed:
        return "a number"
    homes = {"lm": lm} | {f"lm.{name}": getattr(lm, name) for name in SUBMODULES}
    name = part.__name__
    return next(f"`{key}.{name}`" for key, home in homes.items() if getattr(home, name, 0) is part)


def row(java, ours, writes, cases):
    trained = [reasons for reasons in cases if reasons is not None]
    trains = "; ".join(sorted(min(trained, key=len))) or "✓" if trained else "not compared"
    return f"| `{java}` | {ours} | {'✓' if cases else 'not compared'} | {trains} | {writes} |"


def rows(tables, found):
    entries = defaultdict(list)
    for entry in (entry for table in tables for entry in table):
        entries[short_name(entry.java)].append(entry)
    for java, (first, *_) in entries.items():
        ours = ", ".join(dict.fromkeys(public_name(entry.part) for entry in entries[java]))
        yield row(java, ours, f"no: {first.refused}" if first.refused else "✓", found[java])
    for java, ours in UNLISTED.items() if steps.LAYERS in tables else ():
        yield row(java, ours, "✓", found[java])


def page():
    found = evidence()
    sections = {title: sorted(rows(tables, found)) for title, tables in TABLES.items()}
    sections["Preprocessors"] = [
        row(java, "part of the next layer", "where needed", found[java])
        for java in [*PREPROCESSORS, "PreprocessorVertex"]
    ]
    head = "| DL4J | Lamina | reads | trains | writes |\n|---|---|---|---|---|"
    tables = (f"\n## {title}\n\n{head}\n" + "\n".join(lines) for title, lines in sections.items())
    return INTRODUCTION + "\n".join(tables) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

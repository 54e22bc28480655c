"""`lamina info`."""

import json
from typing import Any

import lamina as lm
from lamina.cli import options
from lamina.cli.output import show
from lamina.data.pictures import ImageSchema
from lamina.data.tables.reader import TableSchema
from lamina.evaluation.display import printable

MOST_NAMES_SHOWN = 30


def info(
    model: options.Model,
    dl4j_version: options.Dl4jVersion = None,
    normalizer_file: options.NormalizerFile = None,
    as_json: options.Json = False,
) -> None:
    """Describe a model: its layers, and the data that it takes."""
    net = options.load(model, dl4j_version, normalizer_file)
    facts = _facts(net)
    lines = [printable(f"{name}: {_shown(value)}") for name, value in facts.items() if value]
    layers = [
        {"name": view.name, "type": view.layer.title, "parameters": len(view.params)}
        for view in net
    ]
    structure = {
        "parameters": len(net.params),
        "inputs": {name: given.shape.outside for name, given in net.inputs.items()},
        "outputs": net.outputs,
        "layers": layers,
    }
    show("\n".join([net.summary(), "", *lines]), structure | facts, as_json)


def _facts(net: lm.Graph) -> dict[str, Any]:
    schema, normalizer = net.schema, net.normalizer
    return {
        "dtype": net.params.dtype.name,
        "epochs": net.epoch,
        "iterations": net.iteration,
        "normalizer": normalizer and normalizer.saved_as,
        "columns": [one.name for one in schema.columns]
        if isinstance(schema, TableSchema)
        else None,
        "images": schema.mode if isinstance(schema, ImageSchema) else None,
        "labels": schema and schema.targets,
        "classes": schema and schema.classes,
        "metadata": net.metadata,
    }


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        more = len(value) - MOST_NAMES_SHOWN
        return ", ".join(value[:MOST_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)

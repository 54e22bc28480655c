"""Opening DL4J's files in tests, and changing them."""

import json
import warnings
import zipfile

import numpy as np

import lamina as lm

CONFIGURATION = "configuration.json"


class CustomLayer(lm.Layer):
    """The layer of DL4J's own example: dense, with one activation for each half of its columns."""

    units: int
    activation: lm.Activation
    second_activation_function: lm.Activation

    def parameters(self, shape):
        return {"W": lm.Param((shape[-1], self.units), order="F"), "b": lm.Param((self.units,))}

    def forward(self, p, x, context):
        z, half = x @ p["W"] + p["b"], self.units // 2
        left = self.activation.forward(z[:, :half])
        return np.concatenate([left, self.second_activation_function.forward(z[:, half:])], axis=1)


def load_quietly(path, custom=None, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return lm.load(path, custom, **options)


def entries_of(path):
    """A zip's entries by name, with the configuration parsed."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return entries | {CONFIGURATION: json.loads(entries[CONFIGURATION])}


def zipped(path, entries, date=(2025, 1, 1)):
    """Write a zip whose entries are bytes or JSON objects."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            content = data if isinstance(data, bytes) else json.dumps(data)
            archive.writestr(zipfile.ZipInfo(name, (*date, 0, 0, 0)), content, zipfile.ZIP_DEFLATED)
    return path


def layer_of(entries, index):
    """The JSON object of a chain's layer."""
    return entries[CONFIGURATION]["confs"][index]["layer"]

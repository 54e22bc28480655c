"""The one table that tells files apart, by their content. A new reader is a new row."""

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lamina.errors import FormatError
from lamina.formats import native
from lamina.formats.options import ReadOptions
from lamina.network.network import Network

_START_BYTES = 4096


class Format(NamedTuple):
    """A kind of file. It is recognised if any one of the three patterns matches.

    Attributes:
        description: Completes "The file is ...". If it has no reader, it says what to do.
        start: A pattern for the first bytes.
        json: A pattern to be found near the start of a JSON object.
        entry: A pattern for the name of an entry in a zip, without its folder.
        options: The fields of `ReadOptions` that only this reader takes.
    """

    description: str
    start: bytes | None = None
    json: str | None = None
    entry: str | None = None
    read: Callable[[Path, ReadOptions], Network] | None = None
    options: tuple[str, ...] = ()


def _read_native(path: Path, options: ReadOptions) -> Network:
    return native.read(path, options.custom)


def _read_dl4j(path: Path, options: ReadOptions) -> Network:
    from lamina.formats.dl4j.reading import reader

    return reader.read(path, options)


def _read_onnx(path: Path, options: ReadOptions) -> Network:
    from lamina.formats.onnx.reading import reader

    return reader.read(path)


def _read_keras(path: Path, options: ReadOptions) -> Network:
    from lamina.formats.keras import reader

    return reader.read(path, options)


# The first row that matches wins.
FORMATS = (
    Format("a Lamina model", start=rb".{4}\0{4}\{", read=_read_native),
    Format("a Keras model", start=rb"\x89HDF", entry=r"model\.weights\.h5", read=_read_keras),
    Format(
        "a Keras model's architecture, without weights. In Keras, call model_from_json and "
        'load_weights, and save the whole with model.save("model.keras")',
        json=r'"class_name"\s*:',
    ),
    Format(
        "a DL4J model",
        json=r"\{",
        entry=r"configuration\.json",
        read=_read_dl4j,
        options=("dl4j_version", "normalizer_file"),
    ),
    Format("empty. Save or copy it again", start=rb"\Z"),
    Format("an ONNX model", start=rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]", read=_read_onnx),
    Format(
        "a PyTorch checkpoint, which Lamina does not read. Load it in PyTorch, and give the "
        "module to lm.from_torch",
        entry=r"data\.pkl",
    ),
    Format(
        "probably a SameDiff graph, which Lamina does not read. Of DL4J's models, it reads a "
        "MultiLayerNetwork or ComputationGraph that ModelSerializer saved",
        # A FlatBuffer with no identifier: the root's offset, padding, and the sizes of its table.
        start=rb"SDNB|[\x10-\x30]\0{3,11}[\x0c-\x20]\0[\x10-\x38]\0",
        entry=r"[^/]+\.(fb|sdnb)",
    ),
    Format(
        "a set of word vectors, not a network. Read it with a library such as gensim",
        start=rb"\d+ \d+ ?\r?\n|\S+( -?\d+\.\d+([eE]-?\d+)?){2}",
        entry=r"syn0\.txt",
    ),
    Format(
        "a gzip file, as word vectors often are. If it holds a model, unpack it first",
        start=rb"\x1f\x8b",
    ),
    Format(
        "a Java-serialised object, which Lamina never interprets. In Java, save the model with "
        "ModelSerializer",
        start=rb"\xac\xed\0\x05",
    ),
    Format(
        "an ND4J array, not a model. Read it with lm.dl4j.read_array",
        start=rb"\0.(MIXED_DATA_TYPES|LONG_SHAPE|JAVACPP|HEAP|DIRECT)",
    ),
    Format(
        "a DL4J normalizer, not a model. Pass it with its model, as normalizer_file= or "
        "--normalizer-file",
        start=rb"\0\nNORMALIZER",
    ),
    Format(
        "a DL4J configuration in YAML. In Java, write it with toJson()",
        start=rb"---\s+(backprop|cacheMode)",
    ),
    Format(
        "a Git LFS pointer. Fetch the real file with `git lfs pull`",
        start=rb"version https://git-lfs",
    ),
)


def recognize(path: Path) -> Format:
    """The file's format, or an error that says what was found instead."""
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    text = start.decode(json.detect_encoding(start), "replace").lstrip()
    names = functools.cache(lambda: _entry_names(path) if start.startswith(b"PK") else [])
    for kind in FORMATS:
        if (
            (kind.start and re.match(kind.start, start[:256], re.DOTALL))
            or (kind.json and text.startswith("{") and re.search(kind.json, text))
            or (kind.entry and any(re.fullmatch(f"(.*/)?{kind.entry}", one) for one in names()))
        ):
            return kind
    if not start.startswith(b"PK"):
        raise FormatError(
            f"{path} is not a model that Lamina knows. It starts with {start[:12]!r}."
        )
    listed = ", ".join(repr(name[:60]) for name in names()[:5]) or "nothing"
    raise FormatError(
        f"{path} is a zip, but not one DL4J model: it has no configuration.json. It holds "
        f"{listed}{' and more' if len(names()) > 5 else ''}."
    )


def _entry_names(path: Path) -> list[str]:
    from lamina.formats.zips import open_zip

    with open_zip(path) as archive:
        return archive.namelist()

"""Finding a published model's files."""

import os
import re
from pathlib import Path

from lamina.errors import FormatError
from lamina.extras import require

Source = str | os.PathLike[str]
"""A folder, or a name on the hub."""

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def fetch(source: Source, name: str) -> Path:
    """The file of this name in the folder, or in the hub's cache once it is downloaded."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise FormatError(f"{folder} has no {name}. It needs {CONFIG} and {WEIGHTS}.")
        return folder / name
    if folder.exists() or not (
        isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    ):
        raise FormatError(
            f"{source} is neither a folder nor a name on the hub, such as 'timm/resnet18.a1_in1k'."
        )
    hub = require("huggingface_hub", "hub")
    try:
        return Path(hub.hf_hub_download(source, name))
    except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
        raise FormatError(
            f"{source} is not a folder, and the Hugging Face hub did not give its {name}. Check "
            f"the name and the connection. The hub's client says: {error}"
        ) from error

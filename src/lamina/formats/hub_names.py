"""Telling a name on the Hugging Face hub from a path."""

import os
import re

# The first models were published under no owner's name.
_OWNERS = {
    r"gpt2(-medium|-large|-xl)?": "openai-community",
    r"bert-(base|large)-[a-z0-9-]+": "google-bert",
    r"distilgpt2|distil(ro)?berta?-base[a-z0-9-]*": "distilbert",
    r"(xlm-)?roberta-(base|large)[a-z0-9-]*": "FacebookAI",
}
_FILE_SUFFIXES = (".lamina", ".zip", ".onnx", ".keras", ".h5", ".json", ".safetensors", ".bin")


def hub_name(source: str | os.PathLike[str]) -> str | None:
    """The full name on the hub, if `source` has the form of one and nothing here is called so."""
    if not isinstance(source, str) or os.path.exists(source) or source.endswith(_FILE_SUFFIXES):
        return None
    for pattern, owner in _OWNERS.items():
        if re.fullmatch(pattern, source):
            return f"{owner}/{source}"
    return source if re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) else None

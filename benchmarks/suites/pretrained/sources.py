"""The models and texts, and batches as the peers take them."""

import csv
import re
from pathlib import Path

import numpy as np

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENCODER_AS_ONNX = "Xenova/all-MiniLM-L6-v2"
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS, BATCH, CLASSES = 640, 32, 77


def folder_of(name: str, onnx: str = "model.onnx") -> Path:
    """The model's folder in the hub's cache."""
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "model.safetensors", f"onnx/{onnx}"][: 2 + (name == ENCODER_AS_ONNX)]
    return Path(snapshot_download(name, allow_patterns=wanted))


def labelled_texts(table: Path | None) -> tuple[list[str], np.ndarray]:
    """A sample of a table of texts and categories, or else short sentences of Python's manual."""
    if table is None:
        from pydoc_data.topics import topics

        found = re.findall(r"[A-Z][^.]{20,90}\.", " ".join(" ".join(topics.values()).split()))
        rows = [(text, str(len(text) % CLASSES)) for text in dict.fromkeys(found)]
    else:
        with table.open(encoding="utf-8", newline="") as file:
            rows = [(row["text"], row["category"]) for row in csv.DictReader(file)]
    chosen = np.random.default_rng(0).permutation(len(rows))[:TEXTS]
    texts, names = zip(*(rows[at] for at in chosen), strict=True)
    return list(texts), np.unique(names, return_inverse=True)[1] % CLASSES


def sorted_batches(folder: Path, texts: list[str]) -> list[tuple[np.ndarray, dict]]:
    """Each batch's places among the texts, and its inputs, padded to its own longest text."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.no_padding()
    order = np.argsort([len(one) for one in tokenizer.encode_batch(texts)], kind="stable")
    tokenizer.enable_padding()
    batches = []
    for rows in np.split(order, range(BATCH, len(order), BATCH)):
        encoded = tokenizer.encode_batch([texts[row] for row in rows])
        ids, mask = np.array([(one.ids, one.attention_mask) for one in encoded]).swapaxes(0, 1)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        batches.append((rows, {name: np.ascontiguousarray(x) for name, x in inputs.items()}))
    return batches

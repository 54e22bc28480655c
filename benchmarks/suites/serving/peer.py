"""A plain FastAPI handler around ONNX Runtime. Its arguments: the model's folder, and threads."""

import socket
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from tokenizers import Tokenizer


class Texts(BaseModel):
    inputs: list[str]


class Embeddings(BaseModel):
    outputs: list[list[float]]


def main(folder: Path, threads: int) -> None:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "onnx" / "model.onnx", options)
    app = FastAPI()

    # With a model for its answer, FastAPI writes the JSON several times as fast.
    @app.post("/predict")
    def predict(texts: Texts) -> Embeddings:
        encoded = tokenizer.encode_batch(texts.inputs)
        ids = np.array([one.ids for one in encoded])
        mask = np.array([one.attention_mask for one in encoded])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = (session.run(None, feed)[0] * mask[..., None].astype(np.float32)).sum(axis=1)
        return Embeddings(outputs=(sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist())

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

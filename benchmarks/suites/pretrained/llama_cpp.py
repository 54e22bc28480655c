"""llama.cpp as a peer: its file of a Llama model, and its own programs."""

import json
import statistics
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.session import Session, Timing
from benchmarks.workers import Trace, confined


def write(engine, folder: Path, path: Path, prompt: str) -> int:
    """Writes a model with tied embeddings as float32 GGUF. Returns the prompt's length."""
    import gguf

    import lamina as lm

    net, config = lm.pretrained(folder), json.loads((folder / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size, file = config["hidden_size"] // heads, gguf.GGUFWriter(path, "llama")
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_block_count(config["num_hidden_layers"])
    file.add_head_count(heads)
    file.add_head_count_kv(kv_heads)
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    file.add_rope_freq_base(config["rope_theta"])
    bpe = json.loads(net.schema.json)["model"]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    file.add_token_merges([one if isinstance(one, str) else " ".join(one) for one in bpe["merges"]])
    file.add_eos_token_id(config["eos_token_id"])
    file.add_add_bos_token(False)

    def add(name: str, weights: np.ndarray) -> None:
        file.add_tensor(f"{name}.weight", np.ascontiguousarray(weights))

    def interleaved(weights: np.ndarray) -> np.ndarray:
        """llama.cpp rotates neighbouring features, and not the two halves of a head."""
        return (
            weights.reshape(-1, 2, size // 2, weights.shape[1])
            .swapaxes(1, 2)
            .reshape(weights.shape)
        )

    add("token_embd", net[0].param_table["W"])
    add("output_norm", next(one for one in net if type(one.layer) is lm.RMSNorm).params)
    blocks = (one.param_table for one in net if isinstance(one.layer, lm.TransformerBlock))
    for number, p in enumerate(blocks):
        q, k, v = np.split(p["qkv_W"].T, [heads * size, (heads + kv_heads) * size])
        tensors = {"attn_norm": p["norm1_gamma"], "ffn_norm": p["norm2_gamma"]}
        tensors |= {"attn_q": interleaved(q), "attn_k": interleaved(k), "attn_v": v}
        tensors |= {"attn_output": p["out_W"].T}
        tensors |= {f"ffn_{name}": p[f"{name}_W"].T for name in ("gate", "up", "down")}
        for name, weights in tensors.items():
            add(f"blk.{number}.{name}", weights)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    return len(net.schema.encode(prompt)[0])


def continuation(path: Path, prompt: str, tokens: int, threads: int) -> str:
    options = "--temp", 0, "-no-cnv", "--no-display-prompt", "-c", 256
    return _run(threads, "llama-completion", "-m", path, "-p", prompt, "-n", tokens, *options)


def timing(path: Path, prompt: int, tokens: int, session: Session) -> Timing:
    """The faster of its two kinds of attention. The last token needs no pass through the model."""
    sizes = "-p", 0, "-n", 0, "-pg", f"{prompt},{tokens - 1}", "-fa", "0,1"
    command = "llama-bench", "-m", path, *sizes, "-r", session.rounds, "-o", "json"
    runs = [one["samples_ns"] for one in json.loads(_run(session.threads, *command))]
    return Timing([ns / 1e9 for ns in min(runs, key=statistics.median)], Trace(None, 0, 0))


def _run(threads: int, *command: object) -> str:
    words = [*map(str, command), "-t", str(threads)]
    with confined(threads, {}):
        return subprocess.check_output(
            words, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True
        )

"""Makes tiny models with the libraries themselves, and records what those compute from them.

PYTHONPATH=tests .venv-oracles/bin/python -m formats.hub.record
"""

import json
import re
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import timm
import tokenizers
import torch
import transformers as tf
from formats.hub.comparing import TEXTS, drawn
from formats.hub.oracle import Oracle
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

RECORDED = Path(__file__).with_name("recorded.tar.xz")

SIZES = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 12,
}
ENCODER = SIZES | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
TEXT = ENCODER | {"max_position_embeddings": 66}
DISTIL = {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12, "max_position_embeddings": 64}
DISTIL |= {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
GPT2 = {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 64, "bos_token_id": 0}
GPT2 |= {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "eos_token_id": 2}
LLAMA = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32, "rope_theta": 100.0}
LINEAR = {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0}
NAMES = {"id2label": {0: "yes", 1: "no", 2: "maybe"}}
SCORER = {
    "num_labels": 1,
    "sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity",
}

MODELS = {
    "bert": (tf.BertModel, TEXT | {"pad_token_id": 2}),
    "bert-masked": (tf.BertForMaskedLM, TEXT | {"hidden_act": "relu", "layer_norm_eps": 0.01}),
    "bert-pairs": (tf.BertForSequenceClassification, TEXT | SCORER),
    "bert-tokens": (tf.BertForTokenClassification, TEXT | NAMES),
    "distilbert": (tf.DistilBertForSequenceClassification, DISTIL | NAMES),
    "roberta": (
        tf.RobertaForSequenceClassification,
        TEXT | {"problem_type": "multi_label_classification"},
    ),
    "xlm-roberta": (tf.XLMRobertaForMaskedLM, TEXT | {"type_vocab_size": 1}),
    "gpt2": (tf.GPT2LMHeadModel, GPT2),
    "llama": (
        tf.LlamaForCausalLM,
        LLAMA | {"tie_word_embeddings": True, "rope_parameters": LLAMA3},
    ),
    "llama-untied": (
        tf.LlamaForCausalLM,
        LLAMA | {"attention_bias": True, "mlp_bias": True, "rope_parameters": LINEAR},
    ),
    "vit": (tf.ViTForImageClassification, ENCODER | NAMES | {"image_size": 12, "patch_size": 4}),
    "dinov2": (tf.Dinov2Model, ENCODER | {"image_size": 20, "patch_size": 4, "qkv_bias": False}),
    "dinov2-classes": (
        tf.Dinov2ForImageClassification,
        ENCODER | {"image_size": 8, "patch_size": 4},
    ),
}


def save_preprocessing(name, folder):
    """Gives the config's settings that follow from it."""
    if name == "vit":
        tf.ViTImageProcessorPil(size={"height": 12, "width": 12}).save_pretrained(folder)
    elif name.startswith("dinov2"):
        tf.BitImageProcessorPil(size={"shortest_edge": 15}, crop_size=12).save_pretrained(folder)
    else:
        tokenizer = _tokenizer(name)
        tokenizer.model_max_length = 64
        tokenizer.save_pretrained(folder)
        return {"vocab_size": len(tokenizer)}
    return {}


def _tokenizer(name):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if name.startswith(("bert", "distilbert")):
        trained = tokenizers.BertWordPieceTokenizer(lowercase=False)
        trained.train_from_iterator(TEXTS * 2, 70, show_progress=False)
        kind = tf.BertTokenizer if name.startswith("bert") else tf.DistilBertTokenizer
        return kind(trained.get_vocab(), do_lower_case=name != "bert-tokens")
    if name == "xlm-roberta":
        pieces = [*special, "▁The", "▁cat", "at", "▁", *sorted(set("".join(TEXTS)) - {" "})]
        return tf.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS * 2, 290, special_tokens=special, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    tables = model["vocab"], [tuple(pair) for pair in model["merges"]]
    if name == "roberta":
        return tf.RobertaTokenizer(*tables, add_prefix_space=True)
    tokenizer = tf.GPT2Tokenizer(*tables, bos_token="<s>", eos_token="</s>", unk_token="<unk>")
    if name == "llama":
        tokenizer.chat_template = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    return tokenizer


def randomized(model):
    """Weights far from their usual start, which bfloat16 holds exactly and which compress well."""
    for parameter in model.parameters():
        parameter.data = torch.randint(-12, 13, parameter.shape) / 16
    return model


def record_mobilenet(folder):
    """Keeps the weights' shapes alone, and the gradients of the first layers."""
    model = timm.create_model("tf_mobilenetv3_small_075", num_classes=3)
    model.pretrained_cfg["input_size"] = (3, 64, 64)
    shapes = {name: one.shape for name, one in model.state_dict().items() if one.ndim}
    model.load_state_dict({name: torch.tensor(drawn(name, one)) for name, one in shapes.items()})
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    found = Oracle(folder).record()
    late = re.compile(r"gradient:(blocks.[1-9]|conv_head|classifier)")
    np.savez(folder / "expected.npz", **{k: one for k, one in found.items() if not late.match(k)})
    (folder / "shapes.json").write_text(json.dumps(shapes))
    (folder / "model.safetensors").unlink()


def main(root):
    torch.manual_seed(0)
    for name, (kind, config) in MODELS.items():
        config = kind.config_class(**config, **save_preprocessing(name, root / name))
        model = randomized(kind(config))
        if name == "llama":
            model.to(torch.bfloat16).save_pretrained(root / name, max_shard_size="3KB")
        else:
            model.save_pretrained(root / name)
    parts = [
        modules.Transformer(str(root / "bert"), max_seq_length=20),
        modules.Pooling(8, modules.Pooling.POOLING_MODES[::-1]),
        randomized(modules.Dense(48, 5, activation_function=torch.nn.GELU())),
        modules.Normalize(),
    ]
    encoder = SentenceTransformer(modules=parts, prompts={"q": "The "}, default_prompt_name="q")
    encoder.save(str(root / "sentences"), create_model_card=False)
    for folder in sorted(root.iterdir()):
        np.savez(folder / "expected.npz", **Oracle(folder).record())
    record_mobilenet(root / "mobilenet")
    with tarfile.open(RECORDED, "w:xz") as archive:
        archive.add(root, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

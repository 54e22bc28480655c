"""Edits of the tiny models that a folder can hold, each with the class that it then names."""

import numpy as np

import lamina as lm

LABELS = ["cat", "dog", "eel"]


def with_classes(net, names=LABELS):
    net.schema = net.schema.with_fields(classes=names)
    return net


def with_trained_adapters(net):
    net = net.with_adapters(rank=2)
    net.params += np.random.default_rng(0).uniform(0, 0.1, len(net.params))
    return net


EDITS = {
    "head on embeddings": (
        "sentences",
        lambda net: with_classes(net.freeze().append(lm.Dropout(0.1), lm.Output(3))),
        "BertModel",
    ),
    "head on a masked model": (
        "bert-masked",
        lambda net: with_classes(net.append(lm.Dense(4, "relu"), lm.Output(1)), LABELS[:2]),
        "BertModel",
    ),
    "new classes": (
        "bert-pairs",
        lambda net: with_classes(net.replace("classifier", lm.Output(3))),
        "BertForSequenceClassification",
    ),
    "regression": (
        "distilbert",
        lambda net: net.replace("classifier", lm.Output(2, loss="mse")),
        "DistilBertForSequenceClassification",
    ),
    "token head on fewer blocks": (
        "xlm-roberta",
        lambda net: with_classes(net.cut("block.0").append(lm.Output(3))),
        "XLMRobertaForTokenClassification",
    ),
    "adapters": ("llama", with_trained_adapters, "LlamaForCausalLM"),
    "classifier of a language model": (
        "gpt2",
        lambda net: with_classes(net.cut("states").append(lm.LastStep(), lm.Output(3, bias=False))),
        "GPT2ForSequenceClassification",
    ),
    "larger images": (
        "vit",
        lambda net: with_classes(net.replace("classifier", lm.Output(2)), LABELS[:2]),
        "ViTForImageClassification",
    ),
    "head on the class token": (
        "dinov2",
        lambda net: with_classes(net.append(lm.Output(3))),
        "Dinov2ForImageClassification",
    ),
}


def exported(tiny, edit, scratch):
    """The edited network, and the folder that it is exported to after being saved and loaded."""
    name, change, _ = EDITS[edit]
    net = change(lm.pretrained(tiny / name, 16 if name in ("vit", "dinov2") else None, seed=0))
    net.save(scratch / "model.lamina")
    lm.load(scratch / "model.lamina").export(scratch / "tuned-v1.5")
    return net, scratch / "tuned-v1.5"

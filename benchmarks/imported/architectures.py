"""A small member of each family, with random weights, and a batch of two for it."""

from collections.abc import Callable
from functools import partial

import timm
import torch
import transformers
from torch import nn
from torchvision import models

VOCABULARY, TOKENS = 4000, 64


class Field(nn.Module):
    """One of the results of a model that gives a dict."""

    def __init__(self, model: nn.Module, key: str) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x):
        return self.model(x)[self.key]


class Text(Field):
    def forward(self, x, attention_mask):
        return self.model(input_ids=x, attention_mask=attention_mask)[self.key]


class Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase], **options) -> None:
        super().__init__()
        self.rnn = kind(32, 128, 2, batch_first=True, **options)
        self.head = nn.Linear(128 * (1 + self.rnn.bidirectional), 10)

    def forward(self, x):
        return self.head(self.rnn(x)[0].mean(1))


def _text(model: str, config: str, key: str, **sizes) -> nn.Module:
    settings = getattr(transformers, config)(vocab_size=VOCABULARY, use_cache=False, **sizes)
    return Text(getattr(transformers, model)(settings), key)


_BLOCKS = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}

IMAGES: dict[str, Callable[[], nn.Module]] = {
    "resnet18": models.resnet18,
    "squeezenet": models.squeezenet1_1,
    "densenet": partial(models.DenseNet, block_config=(4, 6, 8, 6)),
    "regnet": models.regnet_y_400mf,
    "convnext": partial(timm.create_model, "convnext_atto", ls_init_value=0.5),
    "mobilenet_v2": models.mobilenet_v2,
    "mobilenet_v3": models.mobilenet_v3_small,
    "shufflenet": models.shufflenet_v2_x1_0,
    "efficientnet": partial(models.efficientnet_b0, stochastic_depth_prob=0.0),
    "lraspp": lambda: Field(
        models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), "out"
    ),
    "segformer": lambda: Field(
        transformers.SegformerForSemanticSegmentation(
            transformers.SegformerConfig(num_labels=21, drop_path_rate=0.0)
        ),
        "logits",
    ),
    "vit": partial(timm.create_model, "vit_tiny_patch16_224", depth=6),
    "swin": partial(
        timm.create_model,
        "swin_tiny_patch4_window7_224",
        embed_dim=64,
        depths=(2, 2, 2, 2),
        num_heads=(2, 4, 8, 16),
        drop_path_rate=0.0,
    ),
    "mobilevit": partial(timm.create_model, "mobilevit_xxs"),
}
TEXTS = {
    "bert": partial(
        _text, "BertModel", "BertConfig", "last_hidden_state", intermediate_size=1024, **_BLOCKS
    ),
    "distilbert": partial(
        _text,
        "DistilBertForSequenceClassification",
        "DistilBertConfig",
        "logits",
        hidden_dim=1024,
        **_BLOCKS,
    ),
    "gpt2": partial(_text, "GPT2LMHeadModel", "GPT2Config", "logits", **_BLOCKS),
    "llama": partial(
        _text,
        "LlamaForCausalLM",
        "LlamaConfig",
        "logits",
        intermediate_size=704,
        num_key_value_heads=2,
        **_BLOCKS,
    ),
}
SERIES = {
    "lstm": partial(Recurrent, nn.LSTM, bidirectional=True),
    "gru": partial(Recurrent, nn.GRU),
}


def build(name: str) -> tuple[nn.Module, dict[str, torch.Tensor]]:
    """The model, in evaluation mode, and its inputs by name."""
    torch.manual_seed(0)
    model = (IMAGES | TEXTS | SERIES)[name]()
    if name in TEXTS:
        present = torch.arange(TOKENS) < torch.tensor([[TOKENS], [TOKENS - 23]])
        inputs = {"x": torch.randint(VOCABULARY, (2, TOKENS)), "attention_mask": present.long()}
    elif name in SERIES:
        inputs = {"x": torch.randn(2, 100, 32)}
    else:
        side = 256 if name == "mobilevit" else 224
        inputs = {"x": torch.randn(2, 3, side, side)}
    _make_realistic(model, inputs)
    return model.eval(), inputs


@torch.no_grad()
def _make_realistic(model: nn.Module, inputs: dict[str, torch.Tensor]) -> None:
    """Gains and biases leave 1 and 0, and batch norms take the statistics of the inputs."""
    for weights in model.parameters():
        if weights.ndim == 1:
            weights += 0.1 * torch.randn_like(weights)
    norms = [each for each in model.eval().modules() if isinstance(each, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(*inputs.values())
    for norm in norms:
        norm.momentum = 0.1
        norm.running_var += 0.1 * norm.running_var.mean()

"""The modules with which sentence-transformers makes one vector of a text's states."""

from dataclasses import dataclass
from typing import Any, Literal

from lamina.errors import FormatError
from lamina.formats.hub.config import HubConfig, read_json
from lamina.formats.hub.declaration import Declaration, linear
from lamina.formats.hub.files import Files
from lamina.formats.hub.transformers.settings import CLASSIFIER, POOLED, STATES
from lamina.layers.base import Layer
from lamina.layers.dense import Dense
from lamina.layers.dropout import Dropout
from lamina.layers.global_pooling import GlobalAvgPool, GlobalMaxPool, GlobalWeightedPool
from lamina.layers.merging import Merge
from lamina.layers.norms import L2Normalize
from lamina.layers.output import Output
from lamina.layers.series import FirstStep, LastStep
from lamina.nn.activations import GELU, Activation
from lamina.validation import Count, ShareBelowOne

MODULES, ENCODER = "modules.json", "sentence_bert_config.json"
MODEL = "config_sentence_transformers.json"

# By mode: its key in older configs, and its layer. Several modes are joined in this order.
POOLS: dict[str, tuple[str, Layer]] = {
    "cls": ("pooling_mode_cls_token", FirstStep()),
    "max": ("pooling_mode_max_tokens", GlobalMaxPool()),
    "mean": ("pooling_mode_mean_tokens", GlobalAvgPool()),
    "mean_sqrt_len_tokens": ("pooling_mode_mean_sqrt_len_tokens", GlobalWeightedPool("root")),
    "weightedmean": ("pooling_mode_weightedmean_tokens", GlobalWeightedPool("position")),
    "lasttoken": ("pooling_mode_lasttoken", LastStep()),
}
ACTIVATIONS: dict[str, Activation] = {
    "torch.nn.modules.linear.Identity": Activation.of("identity"),
    "torch.nn.modules.activation.GELU": GELU("exact"),
    **{
        f"torch.nn.modules.activation.{name}": Activation.of(name.lower())
        for name in ("Tanh", "ReLU", "Sigmoid", "SiLU", "Softmax", "Softplus", "Mish")
    },
}
_Mode: Any = Literal[tuple(POOLS)]
_EMBEDDING = "sentence_embedding"


@dataclass(frozen=True)
class Module:
    """One entry of `modules.json`: the name of its class, and its folder."""

    kind: str
    path: str


def modules(files: Files) -> list[Module]:
    """Those that follow the transformer."""
    listed, found = read_json(files, MODULES) or [], []
    if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
        raise FormatError(f"The {MODULES} of {files} must be a list of modules.")
    for index, one in enumerate(listed):
        entry = HubConfig(files, f"Module {index} in the {MODULES} of {files}", one)
        package, _, kind = entry.get("type", str).rpartition(".")
        allowed = [["Transformer"], ["Pooling"], ["Dense", "Normalize", "Dropout"]][min(index, 2)]
        if package.partition(".")[0] != "sentence_transformers" or kind not in allowed:
            entry.require(type=None)
        if not index:
            entry.require(path="")
        found.append(Module(kind, entry.get("path", str, "")))
    return found[1:]


def encoder(config: HubConfig) -> HubConfig:
    """The settings of the transformer's module, which early releases named after its family."""
    found = HubConfig.of(config.files, ENCODER, optional=True)
    if not found.values:
        older = ENCODER.replace("bert", config.get("model_type", str))
        found = HubConfig.of(config.files, older, optional=True)
    found.require(processing_kwargs={}, tokenizer_args={}, config_args={})
    found.require(query_length=None, document_length=None)
    return found


def prompt(files: Files) -> str:
    """What goes before every text."""
    config = HubConfig.of(files, MODEL, optional=True)
    config.require(truncate_dim=None)
    name = config.get("default_prompt_name", str, None)
    return "" if name is None else str(config.section("prompts").get(name, str))


def declare(graph: Declaration, files: Files, found: list[Module]) -> None:
    """Add the modules after the states."""
    for module in found:
        name, settings = module.kind.lower(), f"{module.path}/config.json"
        name = f"{name}.{len(graph.nodes)}" if name in graph.nodes else name
        config = HubConfig.of(files, settings, optional=module.kind == "Normalize")
        config.require(module_input_name=_EMBEDDING, module_output_name=_EMBEDDING)
        if module.kind == "Pooling":
            _pool(graph, config)
        elif module.kind == "Normalize":
            graph.add(name, L2Normalize(eps=1e-12))
        elif module.kind == "Dense":
            # An exported classifier says what it is in the transformer's config.
            scored = module is found[-1] and "problem_type" in HubConfig.of(files).values
            graph.add(
                CLASSIFIER if scored else name,
                _dense(config, scored),
                **linear(f"{module.path}/linear"),
            )
        else:
            graph.add(name, Dropout(config.get("dropout", ShareBelowOne, 0.2)))


def _pool(graph: Declaration, config: HubConfig) -> None:
    if prompt(config.files):
        config.require(include_prompt=True)
    older = tuple(mode for mode, (key, _) in POOLS.items() if config.get(key, bool, False))
    modes = config.get("pooling_mode", _Mode | tuple[_Mode, ...], ()) or older or "mean"
    first, *others = [modes] if isinstance(modes, str) else modes
    if others:
        parts = [graph.add(f"{POOLED}.{mode}", POOLS[mode][1], STATES) for mode in modes]
        graph.add(POOLED, Merge(), *parts)
    else:
        graph.add(POOLED, POOLS[first][1])


def _dense(config: HubConfig, scored: bool) -> Layer:
    config.require(use_residual=False)
    path = config.get("activation_function", str, "torch.nn.modules.activation.Tanh")
    by_class = {known.rpartition(".")[2]: one for known, one in ACTIVATIONS.items()}
    if not path.startswith("torch.nn.") or (name := path.rpartition(".")[2]) not in by_class:
        config.require(activation_function=None)
    kind = Output if scored else Dense
    return kind(
        config.get("out_features", Count), by_class[name], bias=config.get("bias", bool, True)
    )

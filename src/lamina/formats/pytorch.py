"""PyTorch modules: in through its ONNX exporter, and back by the names of their weights."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from lamina import extras
from lamina.data.conversion import to_numbers
from lamina.errors import ConfigError, FormatError, LaminaError
from lamina.execution.inference import predict
from lamina.formats.onnx.reading.flattening import FlatGraph
from lamina.formats.onnx.reading.reader import network_of
from lamina.formats.onnx.reading.weights import PARAMETER, STATISTIC
from lamina.formats.pytorch_gradients import own_backwards, stops_marked, with_stops
from lamina.layers.operators.layer import Operator, Result
from lamina.layers.wrappers import unwrapped
from lamina.network.network import Network
from lamina.network.slots import Slot
from lamina.validation import Count, validate

# Of the largest output. It is there to tell another computation from another order of summing.
_TOLERANCE = 1e-3


def read(module: Any, example: Any, free_axes: Sequence[int] = ()) -> Network:
    """A network that trains as the module does in training mode, and predicts as in evaluation."""
    torch = extras.require("torch", "torch")
    if not isinstance(module, torch.nn.Module):
        raise ConfigError(f"Expected a torch.nn.Module, got {type(module).__name__}.")
    inputs = _inputs(torch, module, example)
    free_axes = validate(tuple[Count, ...], free_axes, "free_axes")
    if max(free_axes, default=0) >= (rank := max((x.ndim for x in inputs.values()), default=1)):
        raise ConfigError(f"free_axes has {max(free_axes)}, but no input has over {rank} axes.")
    # Without gradients, PyTorch's transformers take a short cut that differs on padded steps.
    with _modes_restored(module), torch.enable_grad():
        outputs = dict(_outputs(torch, module.eval()(**inputs), "output"))
    if functions := own_backwards(torch, outputs.values()):
        raise FormatError(
            f"The module's torch.autograd.Function {_listed(functions)} has a backward of its own, "
            "which PyTorch's exporter drops. Write it with plain operations and detach(). To "
            "predict only, open a file from torch.onnx.export."
        )
    expected = {name: y.detach().cpu().numpy() for name, y in outputs.items()}
    convert = partial(_converted, torch, module, inputs, expected, free_axes)
    with _modes_restored(module):
        if not module.training:
            module.train()
        try:
            return convert()
        except FormatError as error:
            reason = str(error)
        # Code of its own may ask for the mode, as an auxiliary head does.
        for each in module.modules():
            each.training &= type(each).__module__.startswith("torch.nn.") or any(
                kind.__module__.endswith((".batchnorm", ".dropout")) for kind in type(each).mro()
            )
        network = convert()
    warnings.warn(
        "Only PyTorch's own layers, such as dropout and batch norm, will act differently in "
        "training. The module's other code runs as in evaluation mode, since its training mode "
        f"gave this: {reason}",
        stacklevel=3,
    )
    return network


@contextmanager
def _modes_restored(module: Any) -> Iterator[None]:
    modes = [(each, each.training) for each in module.modules()]
    try:
        yield
    finally:
        for each, training in modes:
            each.training = training


def _inputs(torch: Any, module: Any, example: Any) -> dict[str, Any]:
    """The example as tensors, by the names of `forward`'s arguments."""
    if not isinstance(example, Mapping):
        given = example if isinstance(example, tuple) else (example,)
        arguments = inspect.signature(module.forward).parameters.values()
        names = [one.name for one in arguments if one.kind is one.POSITIONAL_OR_KEYWORD]
        if len(given) > len(names):
            raise ConfigError(
                f"The example has {len(given)} input(s), but forward names {len(names)}. Give the "
                "example as a dict, or wrap the module in one whose forward names its inputs."
            )
        example = dict(zip(names, given, strict=False))
    like = next((w for w in module.parameters() if w.is_floating_point()), torch.zeros(()))
    if like.dtype not in (torch.float32, torch.float64):
        raise ConfigError(f"The module's weights are {like.dtype}. Pass module.float().")
    inputs = {}
    for name, x in example.items():
        x = x.detach() if torch.is_tensor(x) else torch.tensor(to_numbers(x, name))
        if not x.ndim or not len(x):
            raise ConfigError(f"The example's {name!r} must be a batch, not {tuple(x.shape)}.")
        # The exporter would take a size of 1 for a constant.
        x = torch.cat([x, x]) if len(x) == 1 else x
        inputs[name] = x.to(like.device, like.dtype if x.is_floating_point() else x.dtype)
    return inputs


def _outputs(torch: Any, y: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The tensors in a result, in the exporter's order."""
    if torch.is_tensor(y):
        yield name, y
    elif isinstance(y, Mapping):
        for key, part in y.items():
            yield from _outputs(torch, part, str(key) if name == "output" else f"{name}_{key}")
    elif isinstance(y, tuple | list):
        for i, part in enumerate(y):
            yield from _outputs(torch, part, f"{name}_{i}")


def _converted(
    torch: Any,
    module: Any,
    inputs: dict[str, Any],
    expected: dict[str, np.ndarray],
    free_axes: Sequence[int],
) -> Network:
    model = _exported(torch, module, inputs, list(expected), free_axes)
    if len(model.graph.output) != len(expected):
        raise FormatError("The module gives other outputs than in evaluation mode.")
    network = network_of(model, adapt=partial(_adapt, module))
    arrays = {name: inputs[name].cpu().numpy() for name in network.blueprint.inputs}
    try:
        found = predict(network, arrays)
    except LaminaError as error:
        raise FormatError(f"The exported module does not run on the example: {error}") from error
    for name, wanted in expected.items():
        y, wanted = found[name] if isinstance(found, dict) else found, wanted * 1.0
        margin = _TOLERANCE * np.abs(wanted).max(initial=0, where=np.isfinite(wanted))
        if y.shape != wanted.shape or not np.allclose(y, wanted, 0, margin, equal_nan=True):
            raise FormatError(
                f"The exported module's {name!r} is not what it gives in evaluation mode. It may "
                "draw random numbers, or keep state between calls."
            )
    return network


def _exported(
    torch: Any, module: Any, inputs: dict[str, Any], outputs: list[str], free_axes: Sequence[int]
) -> Any:
    """It is not optimised, since that would fold, merge and rename weights."""
    free = {
        name: {
            axis: f"axis_{axis}" if axis else "batch" for axis in (0, *free_axes) if axis < x.ndim
        }
        for name, x in inputs.items()
    }
    try:
        # Its warnings are about its own workings, and about the mode, which is meant.
        with warnings.catch_warnings(action="ignore"), stops_marked(torch, module):
            program = torch.onnx.export(
                module,
                kwargs=inputs,
                output_names=outputs,
                dynamic_shapes=free,
                custom_translation_table=_translations(torch),
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise FormatError(f"PyTorch cannot export the module: {cause:.300}") from error
    return with_stops(program.model_proto)


def _translations(torch: Any) -> dict[Any, Callable[..., Any]]:
    """For the operations of training that the exporter would write as those of prediction."""
    op, aten = extras.require("onnxscript", "torch").opset18, torch.ops.aten

    def filled(number: float, like: Any, **axes: int) -> Any:
        return op.Expand(op.CastLike(number, like), op.Shape(like, **axes))

    def bernoulli(like: Any, p: float) -> Any:
        """As dropout, so that it predicts its mean. Stochastic depth and Dropout2d draw these."""
        return op.Mul(op.Dropout(filled(1.0, like), 1 - p, True)[0], op.CastLike(p, like))

    def batch_norm(
        x: Any,
        gamma: Any,
        beta: Any,
        mean: Any,
        var: Any,
        training: bool,
        momentum: float,
        eps: float,
    ) -> tuple[Any, ...]:
        """Nothing reads the four results after the first."""
        gamma = filled(1.0, x, start=1, end=2) if gamma is None else gamma
        beta = filled(0.0, x, start=1, end=2) if beta is None else beta
        y, *_ = op.BatchNormalization(
            x, gamma, beta, mean, var, epsilon=eps, momentum=1 - momentum, training_mode=training
        )
        return y, *(op.Identity(each) for each in (mean, var, mean, var))

    return {
        aten.bernoulli.p: bernoulli,
        aten._native_batch_norm_legit_functional.default: batch_norm,
    }


def _adapt(module: Any, graph: FlatGraph) -> None:
    """Say which tensors train, tie those that are one, and let the layers follow the mode."""
    firsts: dict[int, str] = {}
    tied = {}
    for name, w in module.named_parameters(remove_duplicate=False):
        if name in graph.constants:
            tied[name] = firsts.setdefault(id(w), name)
            graph.kinds[name] = PARAMETER if w.requires_grad else STATISTIC
    padding_rows = {
        firsts.get(id(each.weight)): each.padding_idx
        for each in module.modules()
        if isinstance(getattr(each, "padding_idx", None), int) and hasattr(each, "weight")
    }
    steps = []
    for step in graph.steps:
        step = step._replace(inputs=[tied.get(name, name) for name in step.inputs])
        following = step._replace(attributes={**step.attributes, "follows_mode": 1})
        if step.operator == "BatchNormalization" and step.attributes.get("training_mode"):
            step = following._replace(outputs=step.outputs[:1])
            graph.kinds |= dict.fromkeys(
                graph.initializers.intersection(step.inputs[3:]), STATISTIC
            )
        elif step.operator == "Dropout":
            step = following
        elif step.operator == "Gather" and (row := padding_rows.get(step.inputs[0])) is not None:
            step = step._replace(attributes={**step.attributes, "padding_row": row})
        steps.append(step)
    graph.steps = steps
    graph.module_weights = [name for name, _ in module.named_parameters()]


def write(network: Network, module: Any, strict: bool = True) -> None:
    """Copy the weights and statistics into the module's tensors of their names, or none at all."""
    if not hasattr(module, "state_dict"):
        raise ConfigError(f"Expected a torch.nn.Module, got {type(module).__name__}.")
    state, blueprint = module.state_dict(), network.blueprint
    matched = [slot for slot in blueprint.slots if _name(slot) in state]
    problems = [
        f"{key} has shape {tuple(state[key].shape)} there, but {slot.param.shape} here"
        for slot in matched
        if tuple(state[key := slot.param.key].shape) != slot.param.shape
    ]
    if len({slot.param.key for slot in matched}) < len(matched):
        problems.append("several of the network's layers have a weight of one name")
    if strict or not matched:
        problems += _omissions(network, module, state)
    if problems:
        raise ConfigError(
            "The module does not match the network, so nothing was copied: "
            f"{_listed(problems, '; ')}. Pass the kind of module that lm.from_torch was given, or "
            "strict=False to copy just the weights that both have."
        )
    with network.lock:
        for slot in matched:
            tensor = state[slot.param.key]
            tensor.copy_(tensor.new_tensor(slot.view(network.params)))


def _name(slot: Slot) -> str | None:
    """What PyTorch calls the parameter, if it came from there. A new layer's "b" is no module's."""
    return slot.param.key if isinstance(unwrapped(slot.node.layer)[-1], Operator) else None


def _omissions(network: Network, module: Any, state: Mapping[str, Any]) -> Iterator[str]:
    """What either has that the other lacks."""
    blueprint = network.blueprint
    if extra := [slot.full_key for slot in blueprint.slots if _name(slot) not in state]:
        yield f"the module lacks {_listed(extra)}"
    known = {_name(slot) for slot in blueprint.slots}
    for node in blueprint.nodes:
        if isinstance(layer := unwrapped(node.layer)[-1], Result):
            known.update(layer.unused_weights)
    if missing := [name for name, _ in module.named_parameters() if name not in known]:
        yield f"the network lacks {_listed(missing)}"
    if blueprint.options.normalizer is not None:
        yield "the module lacks the network's normalizer"


def _listed(items: Sequence[str], separator: str = ", ") -> str:
    return separator.join(items[:8]) + (f" and {len(items) - 8} more" if items[8:] else "")

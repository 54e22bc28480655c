"""What a PyTorch module says about its gradients, which ONNX has no words for."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lamina import extras

_DOMAIN = "lamina"


@contextmanager
def stops_marked(torch: Any, module: Any) -> Iterator[None]:
    """Meanwhile, an export has a node after `detach()`, `.data` and all under `no_grad`."""
    detaching = (torch.Tensor.detach, torch.detach)

    def marked(y: Any) -> Any:
        if type(y) in (tuple, list) or type(y).__module__ == "torch.return_types":
            return type(y)([marked(part) for part in y])
        if not torch.is_tensor(y) or not y.is_floating_point():
            return y
        return torch.onnx.ops.symbolic(
            f"{_DOMAIN}::Detach", (y,), dtype=y.dtype, shape=y.shape, version=1
        )

    class Marking(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if function == torch.Tensor.data.__get__:  # The exporter would lose track of it.
                function = torch.Tensor.detach
            y = function(*args, **kwargs or {})
            in_place = any(y is given for given in args)
            stops = function in detaching or not (torch.is_grad_enabled() or in_place)
            return marked(y) if stops else y

    # The exporter has modes of its own, so this one starts and ends with the module's call.
    with ExitStack() as calls, torch.enable_grad():

        def start(*_: Any) -> None:
            calls.enter_context(Marking())

        with (
            module.register_forward_pre_hook(start, prepend=True),
            module.register_forward_hook(lambda *_: calls.close(), always_call=True),
        ):
            yield


def with_stops(model: Any) -> Any:
    """The exported model, with those nodes as the `Identity` that stops the gradient."""
    detached = extras.require("onnx", "torch").helper.make_attribute("detached", 1)
    for node in model.graph.node:
        if node.domain == _DOMAIN:
            node.domain, node.op_type = "", "Identity"
            node.attribute.append(detached)
    return model


def own_backwards(torch: Any, outputs: Iterable[Any]) -> list[str]:
    """The names of the `torch.autograd.Function` classes that the outputs' gradients pass."""
    pending = [y.grad_fn for y in outputs if y.grad_fn]
    seen = set(pending)
    while pending:
        new = {node for node, _ in pending.pop().next_functions if node} - seen
        seen |= new
        pending += new
    own = (node for node in seen if isinstance(node, torch.autograd.function.BackwardCFunction))
    # PyTorch's own, for checkpointing and hooks, leave the gradient as it is.
    kinds = {node._forward_cls for node in own}
    return sorted(kind.__name__ for kind in kinds if not kind.__module__.startswith("torch."))

"""One trace of a network: its inputs, parameters and gradients as tensors of a program."""

from lamina.execution.trace.buffers import Check
from lamina.execution.trace.network import Trace

__all__ = ["Check", "Trace"]

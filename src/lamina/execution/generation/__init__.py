"""Continuing prompts with a language model."""

from lamina.execution.generation.loop import generate
from lamina.execution.generation.results import Generated, Generation
from lamina.execution.generation.sampling import Sampling

__all__ = ["Generated", "Generation", "Sampling", "generate"]

"""Lamina with `backend="jax"`, under the same settings of JAX as the hand-written networks."""

from benchmarks.engines import jax_engine
from benchmarks.engines.lamina_engine import Lamina


class LaminaOnJax(Lamina):
    def __init__(self, threads):
        super().__init__(threads)
        jax_engine.configure()

    def network(self, workload, **options):
        return super().network(workload, backend="jax", **options)

import contextlib
import functools

import pytest

jax = pytest.importorskip("jax")


@pytest.fixture(autouse=True)
def one_device():
    """With float32 products in full, which is not a GPU's default."""
    with jax.default_device(jax.local_devices()[0]), jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def every_device(one_device):
    """On a CPU, the three that the suite's configuration has JAX simulate."""
    with jax.default_device(None):
        yield


@pytest.fixture
def several_devices(every_device):
    if jax.local_device_count() < 2:
        pytest.skip("JAX has one device")


@pytest.fixture(params=["one_device", "several_devices"])
def devices(request):
    request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def quick_options():
    """The options of this XLA that make plainer code for a CPU, in a third of the time."""
    wanted = {
        "xla_backend_optimization_level": 0,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 1,
    }
    known = {}
    for name, value in wanted.items() if jax.default_backend() == "cpu" else ():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(abs, compiler_options={name: value})(1)
            known[name] = value
    return known


@pytest.fixture
def quick_compiler(quick_options, monkeypatch):
    monkeypatch.setattr(jax, "jit", functools.partial(jax.jit, compiler_options=quick_options))

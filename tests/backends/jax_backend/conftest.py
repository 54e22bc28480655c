import pytest

jax = pytest.importorskip("jax")


@pytest.fixture(autouse=True)
def one_device():
    with jax.default_device(jax.local_devices()[0]):
        yield


@pytest.fixture
def all_devices(one_device):
    """On a CPU, the three that the suite's configuration has JAX simulate."""
    if jax.local_device_count() < 2:
        pytest.skip("JAX has one device")
    with jax.default_device(None):
        yield


@pytest.fixture(params=["one_device", "all_devices"])
def devices(request):
    request.getfixturevalue(request.param)
    return request.param

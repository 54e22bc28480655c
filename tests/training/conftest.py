import pytest


@pytest.fixture
def checkpoint(tmp_path):
    return tmp_path / "run.lamina"

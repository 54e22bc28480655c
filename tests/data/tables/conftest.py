import pytest

from lamina.data.tables import loading
from lamina.data.tables.grids import rows


@pytest.fixture
def write(tmp_path):
    def write(content, name="t [1].csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """A few hundred rows make a long file."""
    monkeypatch.setattr(rows, "BLOCK_CELLS", 1000)
    monkeypatch.setattr(loading, "LONG_FILE", 0)

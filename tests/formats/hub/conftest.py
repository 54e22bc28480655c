import json
import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of the models that `record.py` made."""
    folder = tmp_path_factory.mktemp("tiny")
    with tarfile.open(Path(__file__).with_name("recorded.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def edited(tiny, tmp_path):
    """Gives a copy of a tiny model, with other settings in one of its files."""

    def copy(name, file="config.json", **changes):
        folder = shutil.copytree(tiny / name, tmp_path / name, dirs_exist_ok=True)
        (folder / file).write_text(
            json.dumps(json.loads((folder / file).read_text("utf-8")) | changes)
        )
        return folder

    return copy

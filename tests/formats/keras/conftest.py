import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def recorded_keras(tmp_path_factory):
    """The folder of the files that `record.py` had Keras write."""
    folder = tmp_path_factory.mktemp("keras")
    with tarfile.open(Path(__file__).with_name("recorded.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder

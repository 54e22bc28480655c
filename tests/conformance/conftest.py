import tarfile

import pytest
from conformance.record import RECORDED


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The folder of the cases that DL4J recorded."""
    folder = tmp_path_factory.mktemp("recorded")
    with tarfile.open(RECORDED) as archive:
        archive.extractall(folder, filter="data")
    return folder

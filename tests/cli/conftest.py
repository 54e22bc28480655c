import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

import pytest

from lamina.cli import main


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def lamina(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: Finished(main(line.split()), *capsys.readouterr())


@pytest.fixture
def fruit(lamina):
    """Writes fruit.csv, whose `size` and `weight` follow from its `width`."""
    rows = [
        f"{n},{n % 8}.5,{'red' if n % 3 else 'green'},{'big' if n % 8 > 3 else 'small'},"
        f"{1000 + 50 * (n % 8)}.25"
        for n in range(80)
    ]
    Path("fruit.csv").write_text("\n".join(["id,width,colour,size,weight", *rows]))

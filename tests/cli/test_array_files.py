"""The labels of a NumPy file are their values."""

import numpy as np
import pytest


@pytest.mark.parametrize("numbers", [(-1, 1), (1, 2), (0, 255)])
def test_numbered_classes_get_an_output_each(numbers, lamina):
    x = np.repeat([[-1.0], [1.0]], 20, axis=0)
    np.savez("points.npz", x=x, y=np.repeat(numbers, 20))
    assert lamina("train points.npz -o m.lamina --epochs 10 --validation points.npz").status == 0
    rows = lamina("predict m.lamina points.npz").rows
    assert list(rows[0]) == ["prediction", *(f"p_{number}" for number in numbers)]
    assert [int(row["prediction"]) for row in rows] == np.repeat(numbers, 20).tolist()
    assert lamina("evaluate m.lamina points.npz --json").json["accuracy"] == 1

"""The kernels that address a table's rows, against their definitions."""

import parity
import pytest

from lamina.engine import ops
from lamina.engine.composites.rows import merge_rows, set_rows, spread

# Rows, columns and lookups: none, repeats, several bands with a short last one, several threads.
SHAPES = [(3, 2, 0), (1, 1, 5), (7, 5, 30), (40_003, 3, 50), (1_001, 70, 700), (300, 1, 9)]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("height", "width", "count"), SHAPES)
def test_rows_of_a_table(trial, height, width, count, order):
    def function(flat, indices, rows):
        table, indices = flat.reshape((height, width), order=order), indices.astype(int)
        (merged,) = merge_rows.apply(rows, indices, count=height)
        (replaced,) = set_rows.apply(table, indices, merged + 1, merged)
        gradient = spread(rows, indices, table.shape).reshape(-1, order=order)
        stored = spread(rows * 2, indices, table.shape).reshape(-1, order=order)
        return [ops.gather(table, indices), merged, replaced, flat * 0.5 + gradient, stored]

    indices = trial.random.integers(-1, height + 1, count)
    rows = trial.normal(count, width) * (trial.normal(count, 1) < 1)
    plan = trial.check(function, trial.normal(height * width), indices, rows)
    assert "scattered_chain" in parity.kernel_names(plan) or height == 1

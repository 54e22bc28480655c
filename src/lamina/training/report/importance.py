"""Permutation importance: how much worse a model does when one column of a table is shuffled."""

from dataclasses import replace

import numpy as np

from lamina.data.batch import Batch
from lamina.data.examples import Examples
from lamina.data.loading import as_dataset, is_stream
from lamina.data.tables.reader import TableSchema
from lamina.training.listeners.base import Model

MOST_COLUMNS = 500
_ROWS_SCORED = 200_000
"""For all of the columns together, so that a wide table gets a smaller sample."""
_MOST_ROWS, _MOST_SHUFFLES = 4000, 5


def importance(net: Model, data: Batch) -> dict[str, float]:
    """By column, the rise in the loss, largest first. Empty unless the data is a table's."""
    schema = net.schema
    if not isinstance(schema, TableSchema) or not 1 < len(schema.columns) <= MOST_COLUMNS:
        return {}
    if is_stream(data.x) and not isinstance(data.x, Examples):
        return {}
    examples = as_dataset(data.x, data.y, schema=schema)
    if not isinstance(examples, Examples):
        return {}
    random, per_column = np.random.default_rng(0), _ROWS_SCORED // len(schema.columns)
    rows = random.permutation(len(examples))[: min(_MOST_ROWS, per_column)]
    batch = examples.subset(np.sort(rows)).arrays()
    shuffles = min(_MOST_SHUFFLES, per_column // len(rows))
    rises, start, unshuffled = {}, 0, net.loss([batch])
    for column in schema.columns:
        span = slice(start, start := start + len(column.features))
        batches = [replace(batch, x=batch.x.copy()) for _ in range(shuffles)]
        for one in batches:
            one.x[:, span] = batch.x[random.permutation(len(rows)), span]
        rises[column.name] = net.loss(batches) - unshuffled
    return dict(sorted(rises.items(), key=lambda item: -item[1]))

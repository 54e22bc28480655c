"""What a conversion changed: the file's size, the metrics and the speed, on the user's data."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lamina as lm
from lamina.cli.feeding import batches_for, examples_for, labelled_batches
from lamina.cli.output import tell
from lamina.evaluation.display import Table
from lamina.execution import scoring
from lamina.execution.inference import Predictor
from lamina.recipes.reading import NoLabelsError

Row = list[str | float]

# The outputs are compared and timed on the first examples, in batches of this size.
COMPARED, BATCH_SIZE = 256, 32
ROUNDS, SECONDS = 20, 2.0


class Comparison:
    """A model and some data, to be compared with the model's conversion."""

    def __init__(
        self,
        net: lm.Graph,
        data: Path,
        reading: dict[str, Any],
        label: list[str] | None,
        ignore: list[str] | None,
    ) -> None:
        if len(net.outputs) > 1:
            raise lm.ConfigError("--check is for a model with one output.")
        self._net, self._source = net, (data, reading, label, ignore)
        try:
            examples, self._has_labels = examples_for(net, data, reading, label or (), ignore), True
        except NoLabelsError:
            if label:
                raise
            examples, self._has_labels = examples_for(net, data, reading, None, ignore), False
            tell(f"note: {data} has no labels, so only the outputs are compared.")
        batches = batches_for(net, examples, BATCH_SIZE)
        self._batches = list(itertools.islice(batches, COMPARED // BATCH_SIZE))
        self._before = net.predictor()
        self._expected = self._outputs(self._before)

    def against(
        self, converted: lm.Graph, precision: str | None, files: tuple[Path, Path]
    ) -> Table:
        """A row for each measure, with `converted` as a predictor of that precision."""
        # Not every format holds the schema, and only float32 networks compute in fewer bits.
        converted.schema = self._net.schema
        precision = precision if converted.params.dtype == np.float32 else None
        after = converted.predictor(precision)
        rows: list[Row] = []
        if all(file.is_file() for file in files):
            old, new = (file.stat().st_size / 1e6 for file in files)
            rows.append(["size, MB", f"{old:,.2f}", f"{new:,.2f}", f"{new / old:.2f}x"])
        differences = list(self._differences(self._outputs(after)))
        old, new = self._speeds(after)
        rows.append(["examples per second", f"{old:,.0f}", f"{new:,.0f}", f"{new / old:.2f}x"])
        if self._has_labels:
            olds, news = self._metrics(self._net, None), self._metrics(converted, precision)
            rows += [
                [name, value, news[name], f"{news[name] - value:+.4f}"]
                for name, value in olds.items()
                if name in news
            ]
        return Table(("", "before", "after", "change"), rows + differences)

    def _outputs(self, predictor: Predictor) -> list[np.ndarray]:
        return [predictor(batch.x, batch.mask) for batch in self._batches]

    def _differences(self, outputs: list[np.ndarray]) -> Iterator[Row]:
        largest, cosines = 0.0, []
        for pair in zip(self._expected, outputs, strict=True):
            a, b = (y.reshape(len(y), -1) for y in pair)
            largest = float(np.maximum(largest, np.abs(a - b).max()))
            ab, aa, bb = (
                np.einsum("ij,ij->i", *xy, dtype=float) for xy in ((a, b), (a, a), (b, b))
            )
            cosines.append((ab + 1e-30) / (np.sqrt(aa * bb) + 1e-30))
        yield ["largest difference of outputs", "", "", largest]
        if outputs[0][0].size > 1:
            yield ["mean cosine of outputs", "", "", float(np.concatenate(cosines).mean())]

    def _speeds(self, after: Predictor) -> list[float]:
        """Each one's best round. They take turns, so that other work slows both alike."""
        best, deadline = [np.inf, np.inf], time.perf_counter() + SECONDS
        for _ in range(ROUNDS):
            for side, predictor in enumerate((self._before, after)):
                start = time.perf_counter()
                self._outputs(predictor)
                best[side] = min(best[side], time.perf_counter() - start)
            if time.perf_counter() > deadline:
                break
        return [sum(map(len, self._expected)) / seconds for seconds in best]

    def _metrics(self, net: lm.Graph, precision: str | None) -> dict[str, float]:
        net, batches = labelled_batches(net, *self._source)
        network = net.predictor(precision)._network
        evaluation = scoring.evaluate(network, lm.Batch(batches))
        return {"loss": evaluation.loss, **evaluation.scores()}

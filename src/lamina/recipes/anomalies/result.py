"""What `lm.anomalies` returns."""

import numpy as np

from lamina.model import Graph
from lamina.recipes.anomalies.inputs import SHARES, Encoder

# A column is named if its score is this far above its usual one, and this share of the highest.
NOTABLE, SHARE_OF_HIGHEST, MOST_NAMED = 4.5, 1 / 3, 3


class Anomalies(dict[str, np.ndarray]):
    """A dict of columns with a row for each of the table's, in its order. `pd.DataFrame` takes it.

    `score` is higher for a more unusual row. `unusual` says whether it is above the `threshold`.
    `columns` names up to three columns that made the score high, the main one first.

    Attributes:
        model: The `Graph`. Save it, and give it to `lm.anomalies` with new data.
        contributions: For each scored column, its part of each row's score.
        threshold: The score that `share` of the training rows exceeded.
    """

    def __init__(self, model: Graph, encoder: Encoder, parts: np.ndarray, share: float) -> None:
        names, self.grid = [one.name for one in encoder.schema.table.columns], encoder.grid
        schema, scores = encoder.schema, parts.sum(axis=1)
        self.model, self.contributions = model, dict(zip(names, parts.T, strict=True))
        self.threshold = float(np.interp(share, SHARES, schema.thresholds))
        unusual = scores > self.threshold * (1 + 1e-6)
        excess = parts - np.array(schema.usual)
        reasons = np.full(len(parts), "", object)
        for row in np.flatnonzero(unusual | (excess.max(axis=1) > NOTABLE)).tolist():
            first, *others = np.argsort(-excess[row], kind="stable")[:MOST_NAMED].tolist()
            least = SHARE_OF_HIGHEST * excess[row, first]
            named = [first, *(at for at in others if excess[row, at] > least)]
            reasons[row] = "; ".join(names[at] for at in named)
        super().__init__(score=scores, unusual=unusual, columns=reasons)

    def summary(self) -> str:
        """How many rows are unusual, and the five with the highest scores, counted from 1."""
        scores, count = self["score"], int(self["unusual"].sum())
        highest = np.argsort(-scores, kind="stable")[: min(5, count)]
        return "\n".join(
            [
                f"{count:,} of {len(scores):,} rows score above {self.threshold:.4g}. The median "
                f"is {np.median(scores):.4g}.",
                *(f"row {at + 1:,}: {scores[at]:.4g}, by {self['columns'][at]}" for at in highest),
            ]
        )

    def __repr__(self) -> str:
        return f"<Anomalies>\n{self.summary()}"

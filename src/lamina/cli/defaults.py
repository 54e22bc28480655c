"""The networks that `lamina train` builds when it is given none."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import lamina as lm
from lamina.cli.config import Config
from lamina.data import Examples
from lamina.data.recordings import SeriesSchema
from lamina.network.inputs import Input

# A run gets about this many updates, within the bounds on its epochs.
STEPS = 2500
FEWEST_EPOCHS, MOST_EPOCHS = 5, 60
FEW_EXAMPLES, MANY_EXAMPLES = 2000, 20_000
PEAK_RATE, SMALL_TABLE_RATE = 3e-3, 1e-2


@dataclass(frozen=True)
class Problem:
    """What the data asks of a network.

    Attributes:
        shape: The shape of an example.
        outputs: The number of classes, or of quantities.
        classifies: Whether the labels are classes.
        per_step: Whether each step of a series has a label.
        examples: How many there are.
    """

    shape: tuple[int, ...]
    outputs: int
    classifies: bool
    per_step: bool
    examples: int

    @classmethod
    def of(cls, data: Examples) -> "Problem":
        """Read off the shapes of labelled data. Without a schema, integers are classes."""
        first, schema = data.subset(slice(1)).arrays(), data.schema
        shape, labels = first.x.shape[1:], first.y.shape[1:]
        if len(shape) not in (1, 2, 3):
            raise lm.DataError(
                f"Examples of shape {shape} are not vectors, series or channels-last images."
            )
        if schema is not None and schema.classes is not None:
            outputs, classifies = len(schema.classes), True
        elif schema is None and first.y.dtype.kind in "biu" and not labels:
            outputs, classifies = int(np.max(np.asarray(data.labels))) + 1, True
        else:
            outputs, classifies = (labels or (1,))[-1], False
        per_step = len(labels) > (0 if classifies else 1)
        if isinstance(schema, SeriesSchema):
            per_step = schema.per_step
        if classifies and outputs < 2:
            raise lm.DataError("Every label is the same, so there is nothing to learn.")
        if classifies and schema is not None and schema.targets and outputs == len(data) > 2:
            raise lm.DataError("No two labels are the same, so there are no classes to learn.")
        return cls(shape, outputs, classifies, per_step, len(data))

    @property
    def input(self) -> Input:
        """The network's input type."""
        if len(self.shape) == 3:
            return lm.Image(self.shape[0], self.shape[1], self.shape[2])
        return lm.Series(self.shape[1]) if len(self.shape) == 2 else lm.Vector(self.shape[0])

    @property
    def batch_size(self) -> int:
        """Small batches regularise; large ones go faster."""
        return 128 if self.examples > MANY_EXAMPLES else 32 if self.examples > 64 else 8

    def epochs(self, batch_size: int) -> int:
        """Enough for small data to converge, and few enough for large data to finish soon."""
        return min(MOST_EPOCHS, max(FEWEST_EPOCHS, STEPS * batch_size // self.examples))

    def network(self, config: Config, steps: int) -> lm.Sequential:
        """The network that `config` describes, with what it leaves out chosen here."""
        options = self._options(steps, own_layers=config.layers is None)
        layers = list(self._hidden_layers() if config.layers is None else config.layers)
        last = layers.pop() if layers and _has_loss(layers[-1]) else lm.Output(self.outputs)
        if isinstance(last, lm.Output):
            last = self._suited(last)
        net = lm.Sequential([*layers, last], self.input, **options | config.network_options())
        blueprint = net._network.blueprint
        if blueprint.shapes[net.outputs[0]].series and not self.per_step:
            raise lm.ConfigError(
                "it gives an output at every step, but each series has one label. Put "
                "global_avg_pool before the output, or wrap a recurrent layer in last_time_step."
            )
        if config.normalizer is None and blueprint.heads[net.outputs[0]].kind != "values":
            net.normalizer = lm.Standardize()  # Probabilities as labels must keep their scale.
        return net

    def _options(self, steps: int, own_layers: bool) -> dict[str, Any]:
        """The rate falls to 0, so the last epoch is as good as any."""
        options: dict[str, Any] = {"normalizer": lm.Standardize(labels=not self.classifies)}
        peak = PEAK_RATE
        if own_layers and len(self.shape) == 1:
            # A prior on the weights: it keeps a small table from being learnt by heart, and fades
            # as the rows grow.
            options["l2"] = (3 if self.classifies else 9) / self.examples
            peak = SMALL_TABLE_RATE if self.examples <= FEW_EXAMPLES else PEAK_RATE
        rate = lm.CosineSchedule(peak, steps, warmup=steps // 20)
        return options | {"updater": lm.AdamW(rate, weight_decay=0.1), "seed": 0}

    def _suited(self, output: lm.Output) -> lm.Output:
        """An output layer that fits the labels, with their kind of loss if it names none."""
        binary = self.classifies and (self.outputs, output.units) == (2, 1)
        if output.units != self.outputs and not binary:
            raise lm.ConfigError(
                f"its output has {output.units} units, but the labels call for {self.outputs}. "
                "Leave 'units' out."
            )
        undecided = output.loss is None and output.activation is None
        return output.with_fields(loss="mse") if undecided and not self.classifies else output

    def _hidden_layers(self) -> list[lm.Layer]:
        if isinstance(self.input, lm.Image):
            return self._for_images(*self.shape[:2])
        if isinstance(self.input, lm.Series):
            return self._for_series()
        width = (
            256 if self.examples > MANY_EXAMPLES else 128 if self.examples > FEW_EXAMPLES else 64
        )
        return [lm.Dense(width, "relu"), lm.Dense(width, "relu")]

    def _for_images(self, height: int, width: int) -> list[lm.Layer]:
        """Convolutions, halving the image until it is a few pixels across."""
        layers: list[lm.Layer] = []
        for filters in (16, 32, 64, 64, 128, 128):
            layers += [
                lm.Conv2D(filters, 3, padding="same", bias=False),
                lm.BatchNorm(activation="relu"),
            ]
            if min(height, width) < 8:
                break
            layers.append(lm.MaxPool2D(2))
            height, width = height // 2, width // 2
        return [*layers, lm.Dense(128, "relu"), lm.Dropout(0.2)]

    def _for_series(self) -> list[lm.Layer]:
        """Convolutions see local shapes, and a recurrent layer their order."""
        layers: list[lm.Layer] = [
            lm.Conv1D(32, 5, padding="causal", activation="relu"),
            lm.Conv1D(32, 5, padding="causal", dilation=2, activation="relu"),
            lm.LSTM(64),
        ]
        return layers if self.per_step else [*layers, lm.GlobalAvgPool()]


def _has_loss(layer: lm.Layer) -> bool:
    return hasattr(layer, "loss")

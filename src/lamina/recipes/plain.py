"""One chain of layers: the user's `--config`, or a small network that suits the examples' shape."""

from typing import Any

from lamina.data.normalizers import Standardize
from lamina.errors import ConfigError
from lamina.layers.base import Layer
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.convolution import Conv1D, Conv2D
from lamina.layers.dense import Dense
from lamina.layers.dropout import Dropout
from lamina.layers.global_pooling import GlobalAvgPool
from lamina.layers.output import Output
from lamina.layers.pooling import MaxPool2D
from lamina.layers.recurrent import LSTM
from lamina.layers.topology import error_context
from lamina.model import Sequential
from lamina.network.inputs import Image, Series
from lamina.nn.schedules import CosineSchedule, MapSchedule
from lamina.nn.updaters import Adam, AdamW
from lamina.recipes.config import Config
from lamina.recipes.job import Job, Trained
from lamina.recipes.problem import Problem

# A run gets about this many updates, within the bounds on its epochs.
STEPS = 2500
FEWEST_EPOCHS, MOST_EPOCHS = 5, 60
FEW_EXAMPLES, MANY_EXAMPLES = 2000, 20_000
PEAK_RATE, SMALL_TABLE_RATE = 3e-3, 1e-2
DECAY, STAIRS = 0.1, 100


def suits(job: Job) -> bool:
    """Any data does."""
    return job.settings.pretrained is None


def train(job: Job) -> Trained:
    """Train the chain on all but the held-out examples."""
    settings, config, problem = job.settings, job.config, job.problem
    job.announce()
    examples, held_out = job.split()
    batch_size = config.batch_size or default_batch_size(problem)
    epochs = config.epochs or default_epochs(problem, batch_size)
    with error_context(settings.config or "The default network"):
        net = network(problem, config, epochs * examples.batch_count(batch_size), settings.plain)
    net.schema = examples.schema
    job.announce_size(net, len(examples))
    history = job.fit(net, job.varied(examples), epochs, batch_size, held_out)
    return Trained(net, history, examples, held_out)


def default_batch_size(problem: Problem) -> int:
    """Small batches regularise; large ones go faster."""
    return 128 if problem.examples > MANY_EXAMPLES else 32 if problem.examples > 64 else 8


def default_epochs(problem: Problem, batch_size: int) -> int:
    """Enough for small data to converge, and few enough for large data to finish soon."""
    return min(MOST_EPOCHS, max(FEWEST_EPOCHS, STEPS * batch_size // problem.examples))


def network(problem: Problem, config: Config, steps: int, for_dl4j: bool) -> Sequential:
    """The network that `config` describes, with what it leaves out chosen here."""
    options = _options(problem, steps, config.layers is None, for_dl4j)
    layers = list(_hidden_layers(problem) if config.layers is None else config.layers)
    # DL4J's normalizers cannot scale channels that come last, so a layer does.
    scales_itself = for_dl4j and len(problem.shape) > 1 and problem.classifies
    if scales_itself:
        layers, options["normalizer"] = [BatchNorm(), *layers], None
    last = layers.pop() if layers and _has_loss(layers[-1]) else Output(problem.outputs)
    if isinstance(last, Output):
        last = _suited(problem, last)
    net = Sequential([*layers, last], problem.input, **options | config.network_options())
    blueprint = net._blueprint
    if blueprint.shapes[net.outputs[0]].series and not problem.per_step:
        raise ConfigError(
            "it gives an output at every step, but each series has one label. Put "
            "global_avg_pool before the output, or wrap a recurrent layer in last_time_step."
        )
    unscaled = blueprint.heads[net.outputs[0]].kind != "values"
    if config.normalizer is None and unscaled and not scales_itself:
        net.normalizer = Standardize()  # Probabilities as labels must keep their scale.
    return net


def _options(problem: Problem, steps: int, own_layers: bool, for_dl4j: bool) -> dict[str, Any]:
    """The rate falls to 0, so the last epoch is as good as any."""
    options: dict[str, Any] = {"normalizer": Standardize(labels=not problem.classifies)}
    peak = PEAK_RATE
    if own_layers and len(problem.shape) == 1:
        # A prior on the weights: it keeps a small table from being learnt by heart, and fades
        # as the rows grow.
        options["l2"] = (3 if problem.classifies else 9) / problem.examples
        peak = SMALL_TABLE_RATE if problem.examples <= FEW_EXAMPLES else PEAK_RATE
    rate = CosineSchedule(peak, steps, warmup=steps // 20)
    if not for_dl4j:
        return options | {"updater": AdamW(rate, weight_decay=DECAY), "seed": 0}
    # The same in DL4J's terms. Its schedules cannot start again, so this one ends above 0.
    rate = rate.with_fields(final=peak / STAIRS)
    stairs = MapSchedule({step: rate.at(step) for step in range(0, steps, -(-steps // STAIRS))})
    return options | {"updater": Adam(stairs), "weight_decay": DECAY, "seed": 0}


def _suited(problem: Problem, output: Output) -> Output:
    """An output layer that fits the labels, with their kind of loss if it names none."""
    binary = problem.classifies and (problem.outputs, output.units) == (2, 1)
    if output.units != problem.outputs and not binary:
        raise ConfigError(
            f"its output has {output.units} units, but the labels call for {problem.outputs}. "
            "Leave 'units' out."
        )
    undecided = output.loss is None and output.activation is None
    return output.with_fields(loss="mse") if undecided and not problem.classifies else output


def _hidden_layers(problem: Problem) -> list[Layer]:
    if isinstance(problem.input, Image):
        return _for_images(*problem.shape[:2])
    if isinstance(problem.input, Series):
        return _for_series(problem)
    width = (
        256 if problem.examples > MANY_EXAMPLES else 128 if problem.examples > FEW_EXAMPLES else 64
    )
    return [Dense(width, "relu"), Dense(width, "relu")]


def _for_images(height: int, width: int) -> list[Layer]:
    """Convolutions, halving the image until it is a few pixels across."""
    layers: list[Layer] = []
    for filters in (16, 32, 64, 64, 128, 128):
        layers += [
            Conv2D(filters, 3, padding="same", bias=False),
            BatchNorm(activation="relu"),
        ]
        if min(height, width) < 8:
            break
        layers.append(MaxPool2D(2))
        height, width = height // 2, width // 2
    return [*layers, Dense(128, "relu"), Dropout(0.2)]


def _for_series(problem: Problem) -> list[Layer]:
    """Convolutions see local shapes, and a recurrent layer their order."""
    layers: list[Layer] = [
        Conv1D(32, 5, padding="causal", activation="relu"),
        Conv1D(32, 5, padding="causal", dilation=2, activation="relu"),
        LSTM(64),
    ]
    return layers if problem.per_step else [*layers, GlobalAvgPool()]


def _has_loss(layer: Layer) -> bool:
    return hasattr(layer, "loss")

"""Records small Keras models, with Keras's outputs and three of its training steps.

Run it once with each Keras, and it replaces that one's files in `recorded.tar.xz`:

    KERAS_BACKEND=torch python tests/formats/keras/record.py keras
    python tests/formats/keras/record.py tf_keras

Names after that choose the models. Keras 3.16 changed masks, so the models that have them are
recorded with 3.15 too.
"""

import importlib
import io
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).with_name("recorded.tar.xz")
keras = importlib.import_module(sys.argv[1])
L, U, R, C = keras.layers, keras.optimizers, keras.regularizers, keras.constraints
KERAS_3 = sys.argv[1] == "keras"
RELEASE = ".".join(keras.__version__.split(".")[:2]) if KERAS_3 else "2"
OLD = U if KERAS_3 else U.legacy
MODELS = {}
rng = np.random.default_rng(0)


def model(function):
    """It gives (model, inputs, loss, optimiser). Without a loss, the model is not compiled."""
    MODELS[function.__name__] = function
    return function


def normal(*shape):
    return rng.normal(size=(4, *shape)).astype("float32")


def tokens():
    return np.array([[3, 1, 4, 0, 0], [0, 0, 2, 6, 5], [1, 0, 2, 0, 3], [5, 4, 3, 2, 1]])


def chain(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


@model
def dense():
    net = chain(
        (5,),
        L.Dense(4, "gelu", kernel_regularizer=R.L1L2(0.01, 0.02), bias_regularizer=R.L2(0.1)),
        L.BatchNormalization(scale=False, beta_regularizer=R.L2(0.1)),
        L.Dense(4, "hard_sigmoid", kernel_constraint=C.MaxNorm(0.5)),
        L.PReLU(),
        L.Dense(4, "selu", trainable=False),
        L.LayerNormalization(),
        L.LeakyReLU(),
        L.Dense(3, "softmax"),
    )
    return net, normal(5), "sparse_categorical_crossentropy", U.Adam(0.01)


@model
def images():
    net = chain(
        (9, 8, 2),
        L.Rescaling(0.5, -1),
        L.ZeroPadding2D(((0, 1), (1, 0))),
        L.Conv2D(4, (3, 2), 2, "same", use_bias=False, kernel_constraint=C.UnitNorm([0, 1, 2])),
        L.BatchNormalization(momentum=0.5),
        L.ReLU(6),
        L.DepthwiseConv2D(2, padding="same", depth_multiplier=2),
        L.UpSampling2D(interpolation="bilinear"),
        L.SeparableConv2D(3, 2, dilation_rate=2, depth_multiplier=2, activation="elu"),
        L.AveragePooling2D(3, 2, "same"),
        L.Dense(3, "tanh"),
        L.Conv2DTranspose(2, 3, 2, "same"),
        L.Cropping2D(((1, 0), (0, 2))),
        L.MaxPooling2D(),
        L.Flatten(),
        L.Dense(3),
    )
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    return net, normal(9, 8, 2), loss, U.SGD(0.05, momentum=0.9)


@model
def pixels():
    x = keras.Input((None, None, 2))
    down = L.MaxPooling2D()(L.Conv2D(2, 3, padding="same", activation="relu")(x))
    both = L.Concatenate()([L.UpSampling2D()(down), x])
    gate = L.Dense(4, "sigmoid")(L.GlobalAveragePooling2D()(both))
    y = L.Conv2D(2, 1, activation="sigmoid")(L.Multiply()([both, gate]))
    return keras.Model(x, y), normal(4, 6, 2), "binary_crossentropy", U.RMSprop(0.01)


@model
def channels_first():
    first = {"data_format": "channels_first"}
    net = chain(
        (2, 6, 5),
        L.ZeroPadding2D(((0, 1), (2, 0)), **first),
        L.BatchNormalization(axis=1),
        *[L.Conv2D(3, 2, **first), L.MaxPooling2D(**first)] * KERAS_3,
        L.Dense(2),
        L.UpSampling2D((1, 2), **first),
        L.Flatten(**first),
        L.Reshape((2, -1)),
        L.Permute((2, 1)),
        L.GlobalAveragePooling1D(**first),
        L.Dense(2),
    )
    return net, normal(2, 6, 5), None, None


@model
def recurrent():
    net = chain(
        (5, 3),
        L.Conv1D(3, 2, padding="causal"),
        L.GRU(2, return_sequences=True, kernel_regularizer=R.L2(0.1)),
        L.GRU(2, return_sequences=True, reset_after=False, recurrent_activation="hard_sigmoid"),
        L.SimpleRNN(2, return_sequences=True, go_backwards=True, use_bias=False),
        L.Bidirectional(L.LSTM(2, return_sequences=True), "ave"),
        L.TimeDistributed(L.Dense(2)),
    )
    return net, normal(5, 3), "mse", U.Nadam(0.01)


@model
def masked_classifier():
    net = chain(
        (None,),
        L.Embedding(7, 3, mask_zero=True),
        L.LSTM(2, return_sequences=True),
        L.Dense(2, "tanh"),
        L.Bidirectional(L.GRU(2)),
        L.Dense(1),
    )
    return net, tokens(), keras.losses.BinaryCrossentropy(from_logits=True), U.Adagrad(0.1)


@model
def masked_tagger():
    net = chain(
        (None,),
        L.Embedding(7, 3, mask_zero=True),
        L.LSTM(2, return_sequences=True),
        L.Dense(3, "tanh"),
        L.Dense(3, "softmax"),
    )
    return net, tokens(), "sparse_categorical_crossentropy", U.SGD(0.3, momentum=0.5, nesterov=True)


@model
def masks_that_end():
    a, b = keras.Input((5,), name="a"), keras.Input((5,), name="b")
    words, tags = (L.Embedding(7, 2, mask_zero=True)(x) for x in (a, b))
    ends = [
        L.GlobalMaxPooling1D()(L.Conv1D(2, 2)(words)),
        L.GlobalAveragePooling1D()(words),
        L.LSTM(2)(L.Concatenate()([words, tags])),
        L.Flatten()(L.GRU(1, return_sequences=True)(L.Add()([words, tags]))),
        L.SimpleRNN(2)(L.TimeDistributed(L.Dense(2))(tags)),
        L.LSTM(1, go_backwards=True)(tags),
    ]
    net = keras.Model([a, b], L.Concatenate()(ends))
    return net, [tokens(), tokens()[::-1]], None, None


@model
def states():
    source, target = keras.Input((None, 2), name="a"), keras.Input((None, 2), name="b")
    _, *both = L.Bidirectional(L.LSTM(1, return_state=True))(L.Masking(-1.0)(source))
    start = [L.Concatenate()(both[i::2]) for i in range(2)]
    _, h, c = L.LSTM(2, return_state=True)(target, initial_state=start)
    y = L.LSTM(2, return_sequences=True)(target, initial_state=[h, c])
    x = normal(4, 2)
    x[0, 2:] = -1
    net = keras.Model([source, target], L.Activation("softmax")(y))
    return net, [x, normal(3, 2)], "categorical_crossentropy", U.Adamax(0.02)


@model
def nested_and_shared():
    x = keras.Input((3,))
    hidden = L.BatchNormalization()(L.Dense(3, "tanh")(x), training=False)
    tower = keras.Model(x, chain((3,), L.Dense(2, trainable=False), L.Dense(2))(hidden))
    a, b = keras.Input((3,), name="a"), keras.Input((3,), name="b")
    left, right = tower(a), tower(b)
    outputs = [
        L.Dense(2, name="size")(L.Minimum()([left, L.Subtract()([left, right])])),
        L.Dense(1, "sigmoid", name="same")(L.Dot(1, normalize=True)([left, right])),
    ]
    losses = {"size": keras.losses.Huber(0.5), "same": "binary_crossentropy"}
    schedule = U.schedules.ExponentialDecay(0.05, 2, 0.5)
    optimizer = U.Adam(schedule, amsgrad=True, global_clipnorm=0.1)
    return keras.Model([a, b], outputs), [normal(3), normal(3)], losses, optimizer


@model
def video():
    frame = chain((4, 4, 1), L.Conv2D(2, 2), L.GlobalMaxPooling2D(), L.Dense(2))
    net = chain((3, 4, 4, 1), L.TimeDistributed(frame), L.LSTM(2), L.Dense(2, "softplus"))
    return net, normal(3, 4, 4, 1), "poisson", OLD.RMSprop(0.01, momentum=0.5, centered=True)


@model
def attention():
    x = keras.Input((5,))
    words = L.Embedding(7, 4, mask_zero=RELEASE != "3.16")(x)
    seen = L.MultiHeadAttention(2, 3)(words, words, use_causal_mask=True)
    y = L.GlobalAveragePooling1D()(L.LayerNormalization()(L.Add()([words, seen])))
    optimizer = U.AdamW(0.01, weight_decay=0.5, epsilon=1e-3)
    return keras.Model(x, L.Dense(2)(y)), tokens(), "mae", optimizer


@model
def preprocessing():
    adapted = L.Normalization()
    adapted.adapt(normal(3, 3, 2) * 3 + 5)
    net = chain(
        (6, 7, 2),
        adapted,
        L.Resizing(5, 9),
        L.CenterCrop(4, 4),
        L.Resizing(3, 6, "nearest"),
        L.Normalization(axis=None, mean=1, variance=4, invert=True),
        L.UnitNormalization(),
        L.Softmax(axis=1),
        L.Flatten(),
        L.Dense(2),
    )
    return net, normal(6, 7, 2), "squared_hinge", U.Adadelta(0.5)


@model
def operations():
    ops = keras.ops if KERAS_3 else importlib.import_module("tensorflow")
    mean = ops.mean if KERAS_3 else ops.reduce_mean
    x = keras.Input((4, 3))
    h = L.Dense(3)(x / 2 - np.array([1, 2, 3], "float32"))
    h = ops.transpose(1 - ops.tanh(h) * h[:, :, :1], (0, 2, 1))
    y = mean(ops.abs(h), axis=1) / (ops.exp(h[:, -1]) + 1)
    optimizer = OLD.Adam(0.01, clipvalue=0.05, **({} if KERAS_3 else {"decay": 0.5}))
    return keras.Model(x, L.Dense(2)(y)), normal(4, 3), "mse", optimizer


@model
def usual_images():
    scaling = L.Normalization(mean=[100, 120, 140], variance=[900, 1600, 2500])
    block = L.Conv2D(3, 3, use_bias=False), L.BatchNormalization(scale=False), L.ReLU()
    net = chain((6, 6, 3), scaling, *block, L.MaxPooling2D(), L.Flatten(), L.Dense(2))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return net, rng.integers(256, size=(4, 6, 6, 3)).astype("float32"), loss, U.RMSprop(0.01)


@model
def usual_text():
    layers = L.Embedding(7, 3), L.Conv1D(3, 2), L.Bidirectional(L.LSTM(2)), L.Dense(1, "sigmoid")
    return chain((5,), *layers), tokens(), "binary_crossentropy", U.Adam(0.01)


@model
def masked_decoder():
    a, b = keras.Input((5,), name="a"), keras.Input((5,), name="b")
    source, target = (L.Embedding(7, 2, mask_zero=True)(x) for x in (a, b))
    _, h, c = L.LSTM(2, return_state=True)(source)
    ends = [
        L.LSTM(2, return_sequences=True)(target, initial_state=[h, c]),
        L.Bidirectional(L.GRU(2, return_sequences=True))(target, initial_state=[h, c]),
        L.GRU(2, return_sequences=True)(target, initial_state=h, mask=keras.ops.not_equal(b, 0)),
    ]
    last = L.SimpleRNN(2, go_backwards=True)(target, initial_state=h)
    y = L.Concatenate()([last, *(L.GlobalAveragePooling1D()(one) for one in ends)])
    loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.2)
    return (
        keras.Model([a, b], L.Dense(3, "softmax")(y)),
        [tokens(), tokens()[::-1]],
        loss,
        U.SGD(0.3),
    )


@model
def masked_scores():
    a, b = keras.Input((5,), name="a"), keras.Input((5,), name="b")
    query, value = (L.Embedding(7, 2, mask_zero=True)(x) for x in (a, b))
    ends = [
        L.Attention(use_scale=True)([query, value]),
        L.Attention(use_scale=True, score_mode="concat")([query, query], use_causal_mask=True),
        L.AdditiveAttention()([query, value, L.Dense(2)(value)]),
    ]
    y = L.Concatenate()([L.Flatten()(ends[0]), *map(L.GlobalAveragePooling1D(), ends[1:])])
    loss = keras.losses.BinaryFocalCrossentropy(label_smoothing=0.1)
    return (
        keras.Model([a, b], L.Dense(2, "sigmoid")(y)),
        [tokens(), tokens()[::-1]],
        loss,
        U.Adam(0.01),
    )


@model
def groups_and_cells():
    net = chain(
        (3, 3, 4),
        L.GroupNormalization(2),
        L.Reshape((9, 4)),
        L.RNN(L.LSTMCell(2, kernel_regularizer=R.L2(0.1)), return_sequences=True),
        L.GroupNormalization(-1, center=False),
        L.Bidirectional(L.RNN(L.GRUCell(2))),
        L.Dense(3, "softmax"),
    )
    loss = keras.losses.CategoricalFocalCrossentropy([0.2, 0.5, 1.0], 1.5)
    return net, normal(3, 3, 4), loss, U.SGD(0.1)


@model
def augmented():
    """Each factor allows one draw, and the images are symmetric, so that nothing is random."""
    net = chain(
        (6, 7, 2),
        L.RandomFlip("horizontal"),
        L.RandomRotation((0.1, 0.1)),
        L.RandomZoom((0.4, 0.4), (-0.2, -0.2), "constant", fill_value=0.5),
        L.RandomZoom((0.3, 0.3), fill_mode="nearest"),
        L.RandomTranslation((0.3, 0.3), (-0.2, -0.2), "wrap", "nearest"),
        L.RandomBrightness((0.1, 0.1), (-2, 1)),
        L.RandomContrast(0.0, (-0.5, 2)),
        L.Flatten(),
        L.Dense(2),
    )
    x = normal(6, 7, 2)
    return net, x + x[:, :, ::-1], "log_cosh", U.SGD(0.1)


@model
def own_code():
    class Gain(L.Layer):
        def __init__(self, offset, **options):
            super().__init__(**options)
            self.offset = offset

        def build(self, shape):
            self.w = self.add_weight(name="w", shape=shape[-1:])

        def call(self, x):
            return x * self.w + self.offset

        def get_config(self):
            return super().get_config() | {"offset": self.offset}

    net = chain((3,), L.Lambda(lambda x: x * x, name="square"), Gain(2.0, name="gain"), L.Dense(2))
    return net, normal(3), None, None


def labels_for(loss, y):
    name = loss if isinstance(loss, str) else type(loss).__name__
    if "ategorical" not in name:
        return (rng.random(y.shape) < 0.5).astype("float32")
    classes = rng.integers(y.shape[-1], size=y.shape[:-1])
    return classes if "sparse" in name.lower() else np.eye(y.shape[-1], dtype="float32")[classes]


def record(name, folder):
    net, x, loss, optimizer = MODELS[name]()
    for weight in net.weights:
        if weight.name.split("/")[-1].split(":")[0] not in ("mean", "variance", "count"):
            low = 0.5 if "variance" in weight.name or "gamma" in weight.name else -0.8
            weight.assign(rng.uniform(low, 1, weight.shape).astype("float32"))

    def outputs(prefix):
        y = net.predict_on_batch(x)
        return {
            f"{prefix}{i}": np.array(one) for i, one in enumerate(y if type(y) is list else [y])
        }

    found = {f"x{i}": one for i, one in enumerate(x if type(x) is list else [x])}
    if loss:
        losses = list(loss.values()) if type(loss) is dict else [loss]
        labels = [labels_for(*pair) for pair in zip(losses, outputs("").values(), strict=True)]
        found |= {f"labels{i}": one for i, one in enumerate(labels)}
        labels = labels if labels[1:] else labels[0]
        weights = {"size": 2.0, "same": 0.5} if losses[1:] else None
        net.compile(optimizer, loss, loss_weights=weights, run_eagerly=True)
        for _ in range(2):  # So that the file has a state.
            net.train_on_batch(x, labels)
    stem = folder / f"{name}-{RELEASE}"
    net.save(f"{stem}.keras")
    if name != "augmented":  # Keras cannot write those layers to this format.
        net.save(f"{stem}.h5")
    found |= outputs("y")
    if loss:
        steps = []
        for _ in range(3):
            net.reset_metrics()
            steps.append(np.ravel(net.train_on_batch(x, labels))[0])
        found |= {"losses": np.array(steps)} | outputs("trained")
    np.savez(f"{stem}.npz", **found)


with tempfile.TemporaryDirectory() as scratch:
    if ARCHIVE.exists():
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(scratch, filter="data")
    for name in sys.argv[2:] or MODELS:
        rng = np.random.default_rng(list(name.encode()))
        record(name, Path(scratch))
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(Path(scratch).iterdir()):
            entry = tarfile.TarInfo(path.name)
            entry.size = path.stat().st_size
            archive.addfile(entry, io.BytesIO(path.read_bytes()))

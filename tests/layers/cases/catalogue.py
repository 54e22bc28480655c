import numpy as np
from layers.harness import Case

import lamina as lm

SERIES, FIRST_SERIES = lm.Series(4), lm.Series(4, channels_first=True)
IMAGE, FIRST = lm.Image(4, 3, 2), lm.Image(4, 3, 2, channels_first=True)
VECTORS, TWO_SERIES = {"a": 3, "b": 3}, {"a": SERIES, "b": SERIES}


def one_index(rng, batch, free):
    return rng.integers(3, size=(batch, 1))


def weighted_indices(rng, batch, free):
    return np.stack([rng.integers(3, size=(batch, free)), rng.integers(1, 4, (batch, free))], -1)


CASES = [
    Case("merge", lm.Merge(), {"a": SERIES, "b": lm.Series(2)}),
    Case("merge along time", lm.Merge(2), {"a": FIRST_SERIES, "b": FIRST_SERIES}),
    Case("add", lm.Add(), TWO_SERIES),
    Case("multiply by channel", lm.Multiply(), {"a": FIRST, "b": 2}),
    Case(
        "subtract, average, maximum",
        {
            "gap": (lm.Subtract(), "a", "b"),
            "mean": (lm.Average(), "a", "gap"),
            "most": (lm.Maximum(), "gap", "mean", "b"),
        },
        VECTORS,
    ),
    Case(
        "stack, unstack, distance",
        {
            "both": (lm.Stack(), "a", "b"),
            "coded": (lm.Dense(2, "tanh"), "both"),
            "first": (lm.Unstack(0, 2), "coded"),
            "second": (lm.Unstack(1, 2), "coded"),
            "distance": (lm.L2Distance(), "first", "second"),
        },
        VECTORS,
    ),
    Case("forecast blend", lm.ForecastBlend((0.3, 0.7), 1.5), {"units": 3, "a": 6, "b": 6}),
    Case("anomaly scores", lm.AnomalyScores(2, (3,), flags=1), 6),
    Case("stack series", lm.Stack(), TWO_SERIES),
    Case("subset, permute", [lm.PoolHelper(), lm.Permute((2, 3, 1)), lm.Subset(1, 3)], FIRST),
    Case("reshape batch", lm.ReshapeBatch((-1, 2, 3), "F"), lm.Series(4, 3)),
    Case(
        "fold time",
        {
            "rows": (lm.FoldTime(), "a"),
            "coded": (lm.Dense(2), "rows"),
            "series": (lm.UnfoldTime(), "coded", "a"),
        },
        {"a": SERIES},
    ),
    Case("last step, repeat", [lm.LastStep(), lm.RepeatVector(3)], FIRST_SERIES),
    Case("first step", lm.FirstStep(), SERIES),
    Case("pool by position", lm.GlobalWeightedPool("position"), SERIES),
    Case("pool by root", lm.GlobalWeightedPool("root"), FIRST_SERIES),
    Case("patches", lm.PatchSequence(), IMAGE),
    Case("patches, resized", lm.PatchSequence((2, 3)), IMAGE),
    Case("one segment", [lm.PositionEmbedding(9, offset=2), lm.SegmentEmbedding(3)], SERIES),
    Case("segments", lm.SegmentEmbedding(3), {"a": SERIES, "b": lm.Tokens()}),
    Case(
        "layer scale, scaled rotation",
        lm.TransformerBlock(1, head_size=4, rotary=True, rotary_scaling=(1, 3), layer_scale=True),
        SERIES,
    ),
    Case("duplicate to series", lm.DuplicateToSeries(), {"a": 3, "b": SERIES}),
    Case("reverse time", lm.ReverseTime(), SERIES),
    Case("scale, shift", [lm.ScaleBy(2), lm.ShiftBy(1), lm.ElementwiseMultiplication("tanh")], 3),
    Case("prelu", lm.PReLU(shared_axes=(2,)), FIRST),
    Case("layer norm", lm.LayerNorm(), IMAGE),
    Case("group norm", lm.GroupNorm(2), lm.Series(4)),
    Case("rms norm", lm.RMSNorm(), SERIES),
    Case("l2 normalize", lm.L2Normalize(), SERIES),
    Case("masks", [lm.Masking(), lm.MaskLayer(), lm.MaskZero(lm.SimpleRNN(2))], SERIES),
    Case("embedding", lm.Embedding(3, 2, "tanh", bias=True), 1, x=one_index),
    Case("sparse embedding", lm.TimeDistributed(lm.Embedding(3, 2, sparse=True)), lm.Tokens()),
    Case("embedding bag", lm.EmbeddingBag(3, 2), lm.Series(2), x=weighted_indices),
    Case(
        "embedding bag, flat",
        lm.EmbeddingBag(3, 2, dropout=0.3),
        10,
        x=lambda rng, batch, free: weighted_indices(rng, batch, 5).reshape(batch, 10),
    ),
    Case("table features", lm.TableFeatures((-9, -1), (9, 1), soft=2, ramps=((1, -1, 2, 0.5),)), 3),
    Case(
        "ensemble, blended",
        [
            lm.TableEnsemble(3, 2, (3,), "tanh", periodic=(1, 1, 0), dropout=0.2),
            lm.Blend((2, 1), (0.7, 0.3), classes=True, scale=1.2, shift=(0.1, 0.0)),
        ],
        2,
    ),
    Case(
        "ensemble with embeddings",
        [
            lm.TableEnsemble(2, 1, (3,), "tanh", categories=(3, 3), texts=((3, 2),), embedding=2),
            lm.Blend((2,), (1,)),
        ],
        7,
        x=lambda rng, batch, free: rng.integers(3, size=(batch, 7)) * 1.0,
    ),
    Case("adapters", lm.Adapted([lm.TransformerBlock(2), lm.LSTM(3)], rank=2), SERIES),
    Case("adapted kernel", lm.Adapted(lm.Conv2D(3, 2), rank=1), IMAGE),
    Case("tokens and positions", [lm.Embedding(3, 2), lm.PositionEmbedding(6)], lm.Tokens()),
    Case("center loss", [lm.Dense(3), lm.CenterLossOutput(2, center_weight=0.5)], SERIES),
    Case("one class", lm.OneClassOutput(3, "tanh", nu=0.5), 4),
    Case("causal rotary attention", lm.MultiHeadAttention(2, causal=True, rotary=True), SERIES),
    Case("self-attention, unprojected", lm.SelfAttention(projected=False), FIRST_SERIES),
    Case(
        "attention vertex",
        lm.AttentionVertex(2, units=3, head_size=2),
        {"q": lm.Series(2, 3), "k": SERIES, "v": lm.Series(3)},
    ),
    Case(
        "grouped attention with biases and dropout",
        lm.MultiHeadAttention(2, kv_heads=1, bias=True, dropout=0.25),
        SERIES,
    ),
    Case("transformer block", lm.TransformerBlock(2, 3, norm_first=False, dropout=0.25), SERIES),
    Case(
        "gated transformer block",
        lm.TransformerBlock(
            2,
            3,
            "silu",
            gated=True,
            norm="rms",
            bias=False,
            kv_heads=1,
            causal=True,
            rotary=True,
            rotary_layout="interleaved",
        ),
        FIRST_SERIES,
    ),
    Case("learned attention", lm.LearnedSelfAttention(2, queries=2), SERIES),
    Case("recurrent attention", lm.RecurrentAttention(2, units=2), SERIES),
    Case(
        "capsules",
        [lm.PrimaryCapsules(2, 3, 2), lm.CapsuleLayer(2, 2, bias=True), lm.CapsuleStrength()],
        FIRST,
    ),
]

import numpy as np
from layers.harness import Case

import lamina as lm

SERIES = lm.Series(2)
IMAGE = lm.Image(4, 5, 2)
FIRST = lm.Image(4, 5, 2, channels_first=True)
FREE = lm.Image(None, None, 2)
VOLUME = lm.Volume(2, 3, 4, 2)
VIDEO = lm.Series(lm.Image(3, 3, 2))


def boxes(rng, batch, free):
    """One object in each example, with its centre in the cell at row 1, column 0."""
    labels = np.zeros((batch, 2, 2, 6))
    centre, half = rng.uniform([0.2, 1.2], [0.8, 1.8], (batch, 2)), rng.uniform(0.3, 1, (batch, 2))
    labels[:, 1, 0] = np.hstack(
        [centre - half, centre + half, np.eye(2)[rng.integers(2, size=batch)]]
    )
    return labels


def even_images(rng, batch, free):
    return rng.normal(size=(batch, 2 * free, 4, 2))


CASES = [
    Case("conv1d", lm.Conv1D(3, 2, activation="tanh"), SERIES),
    Case("conv1d, causal", lm.Conv1D(2, 2, padding="causal", dilation=2), SERIES),
    Case("conv1d, same, strided", lm.Conv1D(2, 4, 2, "same"), lm.Series(2, channels_first=True)),
    Case(
        "conv1d, as DL4J's",
        lm.Conv1D(2, 2, 2, kernel_first=True, loose_mask=True),
        SERIES,
        masked=False,
    ),
    Case("conv2d", lm.Conv2D(3, (2, 3), (1, 2), (1, (0, 2))), FIRST),
    Case("conv2d, groups, free", lm.Conv2D(4, 3, 2, "same", groups=2, bias=False), FREE),
    Case("conv2d on frames", lm.TimeDistributed(lm.Conv2D(2, 2)), VIDEO),
    Case("conv3d", lm.Conv3D(2, (1, 2, 3), padding=(0, 1, 0)), VOLUME),
    Case("conv3d on a video", lm.Conv3D(1, 2, padding="same"), VIDEO),
    Case("conv, tied", [lm.Conv2D(2, 2, 2), lm.Shared("0", transpose=True)], IMAGE),
    Case("conv1d, tied", [lm.Conv1D(1, 2), lm.Shared("0", transpose=True)], SERIES),
    Case("transposed 1d", lm.ConvTranspose1D(2, 3, 2, 1), SERIES),
    Case("transposed 1d, gaps", lm.ConvTranspose1D(2, 1, 2, "same"), SERIES),
    Case("transposed 2d", lm.ConvTranspose2D(2, 3, 2, "same", groups=2), FREE),
    Case(
        "transposed 3d",
        lm.ConvTranspose3D(1, 2, (1, 2, 1), dilation=(1, 1, 2), kernel_first=True),
        VOLUME,
    ),
    Case("depthwise 1d", lm.DepthwiseConv1D(2, padding="same"), SERIES),
    Case("depthwise 2d", lm.DepthwiseConv2D((2, 3), multiplier=2), FIRST),
    Case("separable 1d", lm.SeparableConv1D(3, 2), SERIES),
    Case("separable 2d", lm.SeparableConv2D(3, 2, 2, multiplier=2, activation="tanh"), IMAGE),
    Case("locally connected 1d", lm.LocallyConnected1D(2, 2, dilation=2), lm.Series(2, 5)),
    Case(
        "locally connected 2d",
        lm.LocallyConnected2D(1, 2, 2, "same", column_major_patches=True),
        IMAGE,
    ),
    Case("max pool 1d", lm.MaxPool1D(3, 2, "same"), SERIES),
    Case("max pool 2d", lm.MaxPool2D(3, 2, "same"), FREE),
    Case("max pool 3d", lm.MaxPool3D(2, padding="same"), VOLUME),
    Case("max pool, dilated", lm.MaxPool2D(2, 1, 2, dilation=2), IMAGE),
    Case("max pool of zero padding", [lm.ZeroPadding2D(), lm.MaxPool2D()], FIRST),
    Case("mean pool 1d", lm.AvgPool1D(3, 1, "causal"), SERIES),
    Case("mean pool 2d", lm.AvgPool2D(3, 2, 1), FREE),
    Case("mean pool 3d", lm.AvgPool3D(2, padding=1, count_padding=True), VOLUME),
    Case("mean pool of zero padding", [lm.ZeroPadding2D(2), lm.AvgPool2D()], FIRST),
    Case("sum pool 1d", lm.SumPool1D(), SERIES),
    Case("sum pool 2d", lm.SumPool2D(2, 1, dilation=2), IMAGE),
    Case("sum pool 3d", lm.SumPool3D(), VOLUME),
    Case("p-norm pool 1d", lm.PNormPool1D(), SERIES),
    Case("p-norm pool 2d", lm.PNormPool2D(2, 1, "same", p=3), FIRST),
    Case("p-norm pool 3d", lm.PNormPool3D(p=1.5), VOLUME),
    Case("global max", lm.GlobalMaxPool(), SERIES),
    Case("global mean", lm.GlobalAvgPool(), VIDEO),
    Case("global mean of frames", lm.GlobalAvgPool(axes=(1, 2)), VIDEO),
    Case("global sum", lm.GlobalSumPool(keep_axes=True), FIRST),
    Case("global p-norm", lm.GlobalPNormPool(3), FREE),
    Case("upsampling 1d", lm.Upsampling1D(), SERIES),
    Case("upsampling 2d", lm.Upsampling2D((2, 3)), FREE),
    Case("upsampling 3d", lm.Upsampling3D((1, 2, 1)), VOLUME),
    Case("zero padding 1d", lm.ZeroPadding1D((1, 2)), SERIES),
    Case("zero padding 3d", lm.ZeroPadding3D((1, 0, (0, 2))), VOLUME),
    Case("cropping 1d", lm.Cropping1D((0, 1)), SERIES),
    Case("cropping 2d", lm.Cropping2D((1, (2, 0))), FREE),
    Case("cropping 3d", lm.Cropping3D((0, 1, (0, 1))), VOLUME),
    Case("space to depth", lm.SpaceToDepth(), FREE, x=even_images),
    Case("space to batch", lm.SpaceToBatch((2, 3), (0, (1, 0))), FIRST),
    Case("local response", lm.LocalResponseNorm(3, alpha=0.5), lm.Image(2, 2, 5)),
    Case("yolo", lm.Yolo2Output([(1, 1.5), (2, 0.75)]), lm.Image(2, 2, 14), y=boxes),
]

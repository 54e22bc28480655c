"""A U-Net (Ronneberger et al. 2015) for a folder of images and masks."""

from typing import Any

from lamina.data import augment
from lamina.data.normalizers import Standardize
from lamina.data.pictures import MaskSchema
from lamina.errors import ConfigError
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.convolution import Conv2D
from lamina.layers.merging import Merge
from lamina.layers.output import LossLayer
from lamina.layers.pooling import MaxPool2D
from lamina.layers.resizing import Cropping2D, Upsampling2D, ZeroPadding2D
from lamina.model import Graph
from lamina.network.inputs import Image
from lamina.nn.losses import Dice
from lamina.nn.schedules import CosineSchedule
from lamina.nn.updaters import AdamW
from lamina.recipes.job import Job, Trained

WIDTHS = (16, 32, 64, 96, 128)
SMALLEST_SIDE = 4
BATCH_SIZE, PEAK_RATE = 8, 3e-3
# A run gets about this many updates, within the bounds on its epochs.
STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 1000, 5, 150


def suits(job: Job) -> bool:
    """Whether the labels are masks."""
    return job.settings.pretrained is None and isinstance(job.examples.schema, MaskSchema)


def train(job: Job) -> Trained:
    """Train on all but the held-out images, which are shifted at random."""
    schema, settings, config = job.examples.schema, job.settings, job.config
    assert isinstance(schema, MaskSchema) and schema.classes is not None
    if settings.balance:
        raise ConfigError("The Dice loss weighs all classes alike already. Leave --balance out.")
    job.say(f"Segmentation: learning each pixel as one of {len(schema.classes)} classes.")
    examples, held_out = job.split()
    batch_size = config.batch_size or BATCH_SIZE
    batches = examples.batch_count(batch_size)
    epochs = config.epochs or min(MOST_EPOCHS, max(FEWEST_EPOCHS, STEPS // batches))
    rate = CosineSchedule(PEAK_RATE, epochs * batches, warmup=epochs * batches // 20)
    net = unet(
        Image(*schema.shape),
        len(schema.classes),
        normalizer=Standardize(),
        updater=AdamW(rate, weight_decay=0.05),
        seed=job.seed,
    )
    net.schema = schema
    job.announce_size(net, len(examples))
    shift = settings.crop or min(schema.height, schema.width) // 8
    varied = augment(
        examples, flip=settings.flip, crop=shift, labels="pixels", channels_first=False
    )
    return Trained(net, job.fit(net, varied, epochs, batch_size, held_out), examples, held_out)


def unet(image: Image, classes: int, **options: Any) -> Graph:
    """As deep as the image allows. It is padded to a size that halves evenly, and cut back."""
    height, width = (int(side or 0) for side in image.shape[:2])
    levels = min(len(WIDTHS), max(1, (min(height, width) // SMALLEST_SIDE).bit_length()))
    nodes: dict[str, tuple[Any, ...]] = {}

    def add(name: str, layer: Any, *sources: str) -> str:
        nodes[name] = (layer, *(sources or [next(reversed(nodes), "input")]))
        return name

    def block(name: str, filters: int) -> str:
        for number in (1, 2):
            add(f"{name}_conv{number}", Conv2D(filters, 3, padding="same", bias=False))
            last = add(f"{name}_norm{number}", BatchNorm(activation="relu"))
        return last

    border = tuple((0, -side % 2 ** (levels - 1)) for side in (height, width))
    if padded := any(after for _, after in border):
        add("pad", ZeroPadding2D(border))
    skips = [block("down0", WIDTHS[0])]
    for level in range(1, levels):
        add(f"down{level}_pool", MaxPool2D(2))
        skips.append(block(f"down{level}", WIDTHS[level]))
    for level in reversed(range(levels - 1)):
        add(f"up{level}_narrow", Conv2D(WIDTHS[level], 1))
        add(f"up{level}_join", Merge(), add(f"up{level}_grow", Upsampling2D(2)), skips[level])
        block(f"up{level}", WIDTHS[level])
    add("scores", Conv2D(classes, 1))
    if padded:
        add("crop", Cropping2D(border))
    # A loss is summed over the pixels, and their mean reads better.
    add("mask", LossLayer(Dice(cross_entropy=1), loss_weight=1 / (height * width)))
    return Graph({"input": image}, nodes, "mask", **options)

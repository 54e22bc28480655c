"""The layers that vary images in training."""

from collections.abc import Callable

from lamina.formats.keras.config import Config, plain
from lamina.formats.keras.draft import Value
from lamina.formats.keras.layers.table import LayerCall, converts
from lamina.layers.augmenting import Bounds, RandomAffine, RandomFlip, RandomLight
from lamina.layers.base import Layer
from lamina.layers.dense import ActivationLayer

_FLIPS = {"horizontal": (True, False), "vertical": (False, True)}
_FLIPS["horizontal_and_vertical"] = (True, True)


def _bounds(config: Config, key: str) -> Bounds:
    given = plain(config[key])
    low, high = given if isinstance(given, list) else (-given, given)
    return low, high


def _affine(config: Config, **moves: Bounds | None) -> Layer:
    fills = {mode: mode for mode in ("reflect", "wrap", "nearest", "constant")}
    return RandomAffine(
        linear=config.choice("interpolation", {"bilinear": True, "nearest": False}, "bilinear"),
        fill_value=config.get("fill_value", 0.0),
    ).with_fields(fill=config.choice("fill_mode", fills, "reflect"), **moves)


def _zoom(config: Config) -> Layer:
    apart = config.get("width_factor", None) is not None
    across = _bounds(config, "width_factor") if apart else None
    return _affine(config, zoom=_bounds(config, "height_factor"), zoom_across=across)


def _contrast(config: Config) -> Layer:
    given = plain(config["factor"])
    less, more = given if isinstance(given, list) else (given, given)
    return RandomLight((1 - less, 1 + more), limits=plain(config.get("value_range", (0, 255))))


def _brightness(config: Config) -> Layer:
    (least, most), (low, high) = _bounds(config, "factor"), plain(config["value_range"])
    return RandomLight(brightness=(least * (high - low), most * (high - low)), limits=(low, high))


_LAYERS: dict[str, Callable[[Config], Layer]] = {
    "RandomBrightness": _brightness,
    "RandomContrast": _contrast,
    "RandomFlip": lambda config: RandomFlip(*config.choice("mode", _FLIPS)),
    "RandomRotation": lambda config: _affine(config, turns=_bounds(config, "factor")),
    "RandomTranslation": lambda config: _affine(
        config, down=_bounds(config, "height_factor"), right=_bounds(config, "width_factor")
    ),
    "RandomZoom": _zoom,
}


def _is_random(call: LayerCall) -> bool:
    """Keras 3 records their default, training=True, which predict overrides."""
    return call.findings.version >= (3,) or call.is_random()


@converts(" ".join(_LAYERS), "the same variation of each image, in training only")
def _augmentation(call: LayerCall) -> Value | list[Value]:
    if len(call.x.shape) != 3 or not _is_random(call):
        return _left_out(call)
    call.config.ignore("bounding_box_format")
    return call.add(
        _LAYERS[call.source.kind](call.config), call.arranged(call.channels_first, False)
    )


@converts(
    "RandAugment RandomColorJitter RandomErasing RandomGaussianBlur RandomGrayscale RandomHeight "
    "RandomHue RandomPerspective RandomSaturation RandomSharpness RandomShear RandomWidth",
    "`ActivationLayer`, which changes nothing",
    "predicts only",
)
def _left_out(call: LayerCall) -> Value:
    call.config.ignore(*call.config.json)
    if _is_random(call):
        call.trains_otherwise("the augmentation")
    return call.add(ActivationLayer("identity"), mask="passes")

"""What `lamina predict` writes for a segmentation model: a folder of masks."""

from pathlib import Path

import lamina as lm
from lamina.atomic import replacing
from lamina.cli.output import tell
from lamina.data.pictures import MaskSchema
from lamina.data.readers.masks import image_files, mask_image, size_of, subfolders

BATCH_SIZE = 16


def write_masks(net: lm.Graph, schema: MaskSchema, data: Path, folder: Path | None) -> None:
    """A PNG for each image, of its name and size, in the colours of the training masks."""
    if folder is None or folder.suffix or folder.is_file():
        raise lm.ConfigError("This model predicts masks. Name a folder for them with --output.")
    listing = image_files(data)
    read = subfolders(data) or [listing.root or data.parent]
    if any(folder.resolve() == one.resolve() for one in read) or (
        listing.root and folder.resolve().is_relative_to(listing.root.resolve())
    ):
        raise lm.ConfigError(f"Writing to {folder} would mix masks with the data. Name another.")
    names = [file.relative_to(listing.root or file.parent) for file in listing.files]
    paths = [folder / name.with_suffix(".png") for name in names]
    if len(set(paths)) < len(paths):  # As with a.jpg beside a.png.
        paths = [folder / f"{name}.png" for name in names]
    batches = schema.load(listing, labels=False).batches(BATCH_SIZE)
    predicted = (one for batch in batches for one in net.predict(batch.x))
    for file, path, probabilities in zip(listing.files, paths, predicted, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as output:
            mask_image(probabilities, schema, size_of(file)).save(output, "PNG")
    tell(f"Wrote {len(paths):,} masks to {folder}.")

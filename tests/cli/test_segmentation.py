from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = np.uint8([[0, 0, 0], [0, 128, 0]])


def test_a_folder_of_images_and_masks_trains_a_network_that_writes_masks(lamina):
    random = np.random.default_rng(0)
    regions = np.zeros((20, 18, 22), np.uint8)
    for part in ("images", "masks"):
        Path("cells", part).mkdir(parents=True)
    for number, region in enumerate(regions):
        top, left = random.integers(10, size=2)
        region[top : top + 8, left : left + 10] = 1
        noisy = 120 * region + random.integers(100, size=region.shape, dtype=np.uint8)
        Image.fromarray(noisy).save(f"cells/images/{number}.png")
        Image.fromarray(COLOURS[region]).save(f"cells/masks/{number}.png")

    result = lamina("train cells --epochs 25 --json").json
    assert result["classes"] == ["0", "#008000"]
    assert result["iou"] > 0.9 > 0.5 > result["baseline_iou"]
    assert lamina("evaluate model.lamina cells --json").json["iou"] > 0.9

    Image.open("cells/images/3.png").resize((44, 36), 0).save("large.bmp")
    assert lamina("predict model.lamina large.bmp -o found").status == 0
    expected = COLOURS[regions[3].repeat(2, 0).repeat(2, 1)]
    assert np.mean(np.asarray(Image.open("found/large.png")) == expected) > 0.98
    for folder in ("cells/masks", "cells/images/more"):
        assert "mix masks with the data" in lamina(f"predict model.lamina cells -o {folder}").err

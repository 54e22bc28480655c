import numpy as np
import pandas as pd
import pytest

import lamina as lm
from lamina.recipes import duplicates


def noise(rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 6)), columns=list("abcdef"))
    return frame.assign(label=random.choice(["no", "yes"], rows))


@pytest.mark.parametrize("options", [{}, {"plain": True}, {"holdout": 0.3}])
def test_copied_rows_do_not_make_noise_look_learnable(options):
    net = lm.train(pd.concat([noise(80)] * 4), label="label", **options)
    assert net.metadata["validation"]["log_loss"] > 0.6  # A coin's is 0.69.


def test_a_label_that_follows_from_one_category_is_still_learnt():
    codes = np.arange(240) % 24
    frame = pd.DataFrame({"code": [f"code{one}" for one in codes], "label": codes % 2 == 0})
    assert lm.train(frame, label="label").metadata["validation"]["accuracy"] == 1


def test_repeated_measurements_are_not_copies():
    x = np.tile(noise(50).iloc[:, :6], (3, 1))
    kept, _ = duplicates.originals(lm.data.from_arrays(x, np.arange(150) / 7))
    assert len(kept) == 150


@pytest.mark.parametrize("kind", ["images", "series"])
def test_copies_stay_on_one_side(kind):
    random = np.random.default_rng(0)
    x = [random.random((4, 4, 1) if kind == "images" else (3 + n, 2)) for n in range(20)] * 3
    examples = lm.data.from_arrays(np.array(x) if kind == "images" else x, np.arange(60) % 2)
    train, held = duplicates.split(examples, 0.25, 0)
    assert len(held) == 15
    assert not {*train.rows % 20} & {*held.rows % 20}

import numpy as np
import pytest

from lamina import Batch, DataError, ShapeError, Steps
from lamina.data import Schema, augment, pad_series
from lamina.data.loading import as_dataset


def listed(batches):
    return [batch.x.tolist() for batch in batches]


def ramps(lengths):
    return [np.full((length, 2), float(row + 1)) for row, length in enumerate(lengths)]


@pytest.fixture(params=["array", "strided", "memory map", "series", "augmented"])
def dataset(request, tmp_path, rng):
    x = rng.random((23, 4, 4, 1))
    np.save(tmp_path / "x.npy", x)
    if request.param == "augmented":
        return augment(x, np.arange(23), crop=1)
    given = {
        "array": x,
        "strided": x[:, ::2],
        "memory map": np.load(tmp_path / "x.npy", mmap_mode="r"),
        "series": ramps(rng.integers(1, 40, 23)),
    }
    return as_dataset(given[request.param], np.arange(23), dtype=np.float32)


def test_an_epoch_holds_every_example_once(dataset):
    assert (len(dataset), dataset.batch_count(5)) == (23, 5)
    assert np.concatenate([batch.y for batch in dataset.batches(5)]).tolist() == list(range(23))
    shuffled = np.concatenate([batch.y for batch in dataset.batches(5, True, 1, 0)]).tolist()
    assert shuffled != sorted(shuffled) == list(range(23))


def test_batches_depend_on_their_arguments_alone(dataset):
    whole = listed(dataset.batches(5, True, 7, 3))
    assert listed(dataset.batches(5, True, 7, 3, skip=2)) == whole[2:]
    assert listed(dataset.batches(5, True, 7, 4)) != whole
    assert listed(dataset.batches(5, True, 8, 3)) != whole


def test_rows_of_every_field_stay_together():
    rows = np.arange(10.0)
    dataset = as_dataset({"a": rows, "b": 2 * rows}, 3 * rows, weight=4 * rows, dtype=np.float32)
    batch = next(dataset.batches(4, True))
    assert batch.x["a"].dtype == np.float32
    assert (batch.x["b"] + batch.y + batch.weight == 9 * batch.x["a"]).all()


def test_series_are_padded_to_few_lengths(rng):
    lengths = rng.integers(1, 200, 300)
    series = ramps(lengths)
    batches = list(as_dataset(series, [one[:, 0] for one in series]).batches(8, True))
    assert len({batch.x.shape[1] for batch in batches}) <= 11
    assert sum(batch.mask.size for batch in batches) < 1.5 * lengths.sum()
    for batch in batches:
        rows = batch.x[:, 0, 0].astype(int) - 1
        assert (batch.mask.sum(axis=1) == lengths[rows]).all()
        assert (batch.x[..., 0] == batch.mask * (rows[:, None] + 1)).all()
        assert (batch.y == batch.x[..., 0]).all()
        assert (batch.label_mask == batch.mask).all()


def test_series_fit_labels_that_are_already_padded():
    batch = next(as_dataset(ramps([2, 3, 30]), np.zeros((3, 30, 1))).batches(2))
    assert batch.x.shape == (2, 30, 2)


def test_padding_by_hand():
    padded, mask = pad_series([[1, 2, 3], [4]])
    assert (padded.tolist(), mask.tolist()) == ([[1, 2, 3], [4, 0, 0]], [[1, 1, 1], [1, 0, 0]])
    padded, _ = pad_series([np.ones((2, 1)), np.ones((2, 3))], channels_first=True)
    assert padded[0].tolist() == [[1, 0, 0], [1, 0, 0]]


def test_steps_become_the_time_axis():
    steps = Steps([np.full((2, 1), step) for step in range(3)])
    assert listed(as_dataset(steps)) == [[[[0], [1], [2]]] * 2]


def test_dlpack_is_enough():
    class Foreign:
        def __dlpack__(self, **options):
            return np.eye(2).__dlpack__(**options)

    assert listed(as_dataset(Foreign())) == [[[1, 0], [0, 1]]]


def test_text_labels_are_numbered_and_later_read_by_the_schema():
    dataset = as_dataset(np.zeros((3, 1)), ["dog", "cat", "eel"])
    assert (dataset.schema.classes, dataset.labels.tolist()) == (("cat", "dog", "eel"), [1, 0, 2])
    later = as_dataset(np.zeros((1, 1)), ["eel"])
    assert dataset.schema.read(later).labels.tolist() == [2]
    assert Schema.of_labels(["10", "2"]).classes == ("2", "10")
    with pytest.raises(DataError, match=r"'dgo' is none .* Did you mean 'dog'"):
        dataset.schema.encode_labels(["dgo"])


def test_users_batches_keep_their_size_and_order():
    batches = [Batch(np.zeros((3, 1))), Batch([[1.0]])]
    assert listed(as_dataset(batches).batches(2, True, skip=1)) == [[[1.0]]]
    once = as_dataset(iter(batches))
    assert len(list(once)) == 2
    with pytest.raises(DataError, match="only once"):
        once.batches()


def test_a_split_is_seeded_and_stratified():
    y = np.repeat([0, 1, 2], [79, 20, 1])
    dataset = as_dataset(np.arange(100), y)
    train, held = dataset.split(0.25, seed=3)
    assert np.bincount(held.labels, minlength=3).tolist() == [20, 5, 0]
    assert sorted([*train.arrays().x, *held.arrays().x]) == list(range(100))
    assert listed(dataset.split(0.25, seed=3)[1]) == listed(held) != listed(dataset.split(0.25)[1])


def test_class_weights_balance_the_classes():
    assert as_dataset(np.zeros(4), [0, 0, 0, 1]).class_weights() == pytest.approx({0: 2 / 3, 1: 2})


def test_augmentation_only_mirrors_and_shifts(rng):
    image = rng.random((5, 6, 2))
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], "edge")
    windows = [padded[r : r + 5, c : c + 6] for r in range(3) for c in range(3)]
    allowed = {view.tobytes() for window in windows for view in (window, window[:, ::-1])}
    batch = next(augment(np.stack([image] * 300), crop=1).batches(300))
    assert {one.tobytes() for one in batch.x} == allowed


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.zeros((3, 2)), [0, 1]), ShapeError, "x has 3, y has 2"),
        (([np.zeros((2, 3)), np.zeros((4, 2))],), ShapeError, r"x\[1\] has steps of shape \(2,\)"),
        (([np.zeros((2, 3)), np.zeros((0, 3))],), DataError, r"x\[1\] has no steps"),
        (([["a"]],), DataError, "not text"),
        ((np.zeros(2), np.array(["a", None])), DataError, "Label 1 is None"),
        (([Batch(np.zeros(1))], [0]), DataError, "carry their own labels"),
        ((3.0,), ShapeError, "single number"),
    ],
)
def test_mistakes_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        as_dataset(*arguments)

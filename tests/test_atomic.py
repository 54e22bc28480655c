"""Whatever goes wrong while a file is written, what was there before is not lost."""

import errno
import os
import signal
import stat
import sys
import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import lamina as lm


def network():
    return lm.Sequential([lm.Output(2)], input=40, seed=0)


WRITERS = {
    "model.lamina": lambda path: network().save(path),
    "model.zip": lambda path: network().export(path),
    "model.onnx": lambda path: network().export(path),
    "array.bin": lambda path: lm.dl4j.write_array(path, np.arange(99.0)),
}


@contextmanager
def disk_full_after(size):
    if sys.platform == "win32":  # It has no limit on a file's size, so the last step fails.
        with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")):
            yield
        return
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", WRITERS)
def test_a_failed_write_leaves_the_old_file(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    old = path.read_bytes()
    with pytest.raises(OSError, match=name), disk_full_after(100):
        WRITERS[name](path)
    assert path.read_bytes() == old
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.posix
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path, name):
    pipe, link, copy = tmp_path / "pipe", tmp_path / name, tmp_path / f"copy-{name}"
    os.mkfifo(pipe)
    link.symlink_to(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        WRITERS[name](link)
        received = reader.read()
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    assert link.is_symlink()
    if name.endswith(".zip"):
        copy.write_bytes(received)
        np.testing.assert_array_equal(lm.load(copy).params, network().params)
    else:
        WRITERS[name](copy)
        assert received == copy.read_bytes()


@pytest.mark.posix
def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    path, link = tmp_path / "model.lamina", tmp_path / "latest.lamina"
    path.touch(0o600)
    link.symlink_to(path)
    network().save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    np.testing.assert_array_equal(lm.load(path).params, network().params)


def test_a_file_that_is_open_for_a_moment_is_replaced(tmp_path):
    (path := tmp_path / "model.lamina").touch()
    with path.open("rb") as scanner:
        (timer := threading.Timer(0.1, scanner.close)).start()
        network().save(path)
        timer.join()
    np.testing.assert_array_equal(lm.load(path).params, network().params)


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace open files")
def test_a_file_that_stays_open_is_named_and_kept(tmp_path):
    (path := tmp_path / "model.lamina").write_bytes(b"old")
    with path.open("rb"), pytest.raises(PermissionError, match=r"Close the program.*model\.lamina"):
        network().save(path)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["model.lamina", "model.zip", "model.onnx"])
def test_a_model_can_replace_the_file_that_it_came_from(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    net = lm.load(path)
    net.params[:] += 1
    (net.save if name.endswith(".lamina") else net.export)(path)
    x = np.arange(40.0)[None] / 40
    np.testing.assert_allclose(lm.load(path).params.sum(), net.params.sum(), rtol=1e-5)
    np.testing.assert_allclose(lm.load(path).predict(x), net.predict(x), atol=1e-5)


def test_two_listeners_may_not_write_one_file(tmp_path, symlinks):
    (tmp_path / "link").symlink_to(tmp_path / "run")
    listeners = [lm.Checkpoint(tmp_path / "run"), lm.Report(tmp_path / "link")]
    with pytest.raises(lm.ConfigError, match="Checkpoint and Report would both write"):
        network().fit(np.ones((2, 40)), [0, 1], listeners=listeners)

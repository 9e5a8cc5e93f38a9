import errno
import multiprocessing
import os
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from onnxsmith.errors import InputError, OnnxsmithWarning, ResourceError
from onnxsmith.runtime import cache

LARGE = 300_000


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSMITH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


def writing(size=100):
    return lambda folder: (folder / "data").write_bytes(b"x" * size)


def zero_without_a_new_time(path):
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def never(folder):
    raise AssertionError("built again")


def leftovers():
    return list((cache.location() / "staging").iterdir())


def in_process(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    return process


def test_digest_sees_the_boundaries_between_parts():
    assert cache.digest("ab", "c") != cache.digest("a", "bc")
    assert cache.digest("ab", "c") == cache.digest(b"ab", "c")


def test_an_entry_is_built_once_and_is_private():
    folder = cache.entry("key", writing(), label="model.onnx")
    assert cache.entry("key", never) == folder
    assert (folder / "data").read_bytes() == b"x" * 100
    assert [entry.label for entry in cache.entries()] == ["model.onnx"]
    assert cache.location().stat().st_mode & 0o077 == 0
    assert not leftovers()


def test_xdg_cache_home_is_the_second_choice(tmp_path, monkeypatch, root):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache.location().is_relative_to(root)
    monkeypatch.delenv("ONNXSMITH_CACHE")
    assert cache.location().is_relative_to(tmp_path / "xdg" / "onnxsmith")


@pytest.mark.parametrize("size", [100, LARGE])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.unlink(),
        lambda data: data.write_bytes(b"x"),
        zero_without_a_new_time,
        lambda data: data.with_name(".manifest").write_text("[1"),
        lambda data: data.with_name(".manifest").write_text('{"files": 3}'),
    ],
)
def test_a_damaged_entry_is_built_again(damage, size):
    damage(cache.entry("key", writing(size)) / "data")
    assert (cache.entry("key", writing(size)) / "data").read_bytes() == b"x" * size


def test_a_cache_that_was_copied_without_its_times_still_serves():
    os.utime(cache.entry("key", writing(LARGE)) / "data", (1, 1))
    assert cache.entry("key", never).is_dir()


def test_an_interrupted_build_leaves_nothing():
    def build(folder):
        writing()(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("key", build)
    assert cache.find("key") is None
    assert not leftovers()


def test_the_next_build_clears_up_after_a_killed_one():
    def build(folder):
        writing()(folder)
        os.kill(os.getpid(), signal.SIGKILL)

    in_process(lambda: cache.entry("key", build)).join()
    assert leftovers()
    assert cache.find("key") is None
    assert (cache.entry("key", writing()) / "data").exists()
    assert not leftovers()


def test_a_build_in_progress_is_not_swept_away():
    def build(folder):
        writing()(folder)
        cache.entry("inner", writing())

    assert (cache.entry("outer", build) / "data").exists()


def test_of_many_processes_and_threads_one_builds(tmp_path):
    def build(folder):
        (tmp_path / f"built-{os.getpid()}-{threading.get_ident()}").touch()
        writing(10 * LARGE)(folder)

    def ask():
        with ThreadPoolExecutor(4) as pool:
            for folder in pool.map(lambda _: cache.entry("key", build), range(4)):
                assert (folder / "data").stat().st_size == 10 * LARGE

    processes = [in_process(ask) for _ in range(4)]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert len(list(tmp_path.glob("built-*"))) == 1


def test_the_least_recently_used_entries_go(monkeypatch):
    monkeypatch.setenv("ONNXSMITH_CACHE_SIZE", "1.3M")
    for age, key in enumerate("abcd"):
        os.utime(cache.entry(key, writing(LARGE)), (age, age))
    cache.find("a")
    cache.entry("e", writing(LARGE))
    assert {entry.path.name for entry in cache.entries()} == set("ade")


def test_a_full_disk_evicts_and_then_gives_up():
    os.utime(cache.entry("old", writing()), (1, 1))
    attempts = []

    def build(folder):
        attempts.append(folder)
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ResourceError, match=r"no space.*ONNXSMITH_CACHE"):
        cache.entry("new", build)
    assert len(attempts) == 2
    assert not cache.entries()
    assert not leftovers()


def test_a_home_that_cannot_be_written_falls_back_to_the_temporary_folder(root, tmp_path):
    root.touch()
    with pytest.warns(OnnxsmithWarning, match="caching in"):
        folder = cache.entry("key", writing())
    assert folder.is_relative_to(tmp_path / f"onnxsmith-{os.getuid()}")
    assert cache.entry("key", never) == folder


def test_a_cache_that_others_can_write_to_is_not_trusted():
    cache.entry("key", writing())
    cache.location().chmod(0o777)
    assert cache.find("key") is None


def test_clearing_spares_open_files_and_the_users_own(root):
    with (cache.entry("key", writing()) / "data").open("rb") as file:
        (root / "notes.txt").touch()
        assert len(cache.clear()) == 1
        assert file.read() == b"x" * 100
    assert not cache.entries()
    assert (root / "notes.txt").exists()


def test_a_size_that_is_no_size_is_refused(monkeypatch):
    monkeypatch.setenv("ONNXSMITH_CACHE_SIZE", "plenty")
    with pytest.raises(InputError, match="ONNXSMITH_CACHE_SIZE"):
        cache.entry("key", writing())

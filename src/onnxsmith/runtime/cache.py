"""The build cache: folders by key, published atomically, the least recently used evicted.

    entries/KEY/    what a build wrote, and its manifest; the folder's time is its last use
    staging/        builds in progress, their locks, and entries on their way out
    usage           one byte for each block that the entries hold

Appending to `usage` needs no lock and its length is the total, so only a full cache is scanned.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from onnxsmith.errors import BuildError, InputError, OnnxsmithWarning, ResourceError
from onnxsmith.runtime import manifest

_DEFAULT_LIMIT = 10 * 10**9
_BLOCK = 4096
#: Eviction goes down to this share of the limit, so that it is seldom needed.
_LOW_WATER = 0.75
#: An entry that was used this recently may be about to be linked or loaded, and stays.
_GRACE_SECONDS = 300
#: Where there are no locks, a staging folder of this age counts as abandoned.
_ABANDONED_SECONDS = 86_400
_DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class Entry(NamedTuple):
    path: Path
    label: str
    size: int
    last_used: float


def digest(*parts: str | bytes) -> str:
    """A key that differs whenever a part does, or a boundary between parts."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()[:40]


def find(key: str) -> Path | None:
    """The folder of a sound entry, if there is one."""
    for store in _stores():
        folder = os.path.join(store, "entries", key)
        if _is_trusted(store, folder) and manifest.is_intact(folder):
            with suppress(OSError):
                os.utime(folder)
            return Path(folder)
        if _is_guarded(store) and os.access(store, os.W_OK):
            break
    return None


def entry(key: str, build: Callable[[Path], None], label: str = "") -> Path:
    """The folder for this key. If there is none, `build` fills an empty one, which then moves.

    Of all threads and processes that want one key at once, one builds and the others wait.
    """
    if found := find(key):
        return found
    limit, store = size_limit(), location()
    _sweep(store)
    with _locked(store / "staging" / f"{key}.lock"):
        if found := find(key):
            return found
        try:
            folder = _publish(store, key, build, label)
        except ResourceError as error:
            if not isinstance(error.__cause__, OSError) or not _evict(store, 0):
                raise
            folder = _publish(store, key, build, label)
    if _account(store, _measure(folder).size) > limit:
        _evict(store, int(limit * _LOW_WATER))
    return folder


def put(key: str, contents: Mapping[str, bytes], label: str = "") -> Path:
    """The entry that holds these files."""

    def write(folder: Path) -> None:
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    return entry(key, write, label)


def discard(key: str) -> None:
    """Forget one entry, unless it is in a cache that cannot be written."""
    for store in _stores():
        if _is_guarded(store):
            _remove(Path(store, "entries", key))


def share() -> Path:
    """Let other users open entries, but not list them: a key takes the model to work out."""
    store = location()
    (store / "zig").mkdir(exist_ok=True)
    try:
        for path in store.iterdir():
            path.chmod(0o711 if path.name == "entries" else path.stat().st_mode & 0o700)
        store.chmod(0o711)
    except OSError as error:
        raise BuildError(f"cannot open {store} to other users: {error}") from None
    return store


def entries() -> list[Entry]:
    """Every entry, the most recently used first."""
    return _scan(location())


def clear() -> list[Entry]:
    """Remove every entry, and return them. Libraries that are loaded keep working."""
    store = location()
    removed = [item for item in _scan(store) if _remove(item.path)]
    _sweep(store)
    (store / "usage").unlink(missing_ok=True)
    return removed


def size_limit() -> int:
    """In bytes, from ONNXSMITH_CACHE_SIZE."""
    if not (text := os.environ.get("ONNXSMITH_CACHE_SIZE")):
        return _DEFAULT_LIMIT
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", text.strip().upper())):
        raise InputError(f"ONNXSMITH_CACHE_SIZE is {text!r}, not a size such as 500M or 20G")
    return int(float(match[1]) * 1000 ** " KMGT".index(match[2] or " "))


def location() -> Path:
    """The folder that new entries go to. It is made if need be."""
    refused: list[str] = []
    for store in map(Path, _stores()):
        with suppress(OSError):
            store.mkdir(0o700, parents=True, exist_ok=True)
            if _is_guarded(store) and os.access(store, os.W_OK):
                for name in "entries", "staging":
                    (store / name).mkdir(0o700, exist_ok=True)
                if refused:
                    message = f"{refused[0]} is not both writable and private; caching in {store}"
                    warnings.warn(message, OnnxsmithWarning, stacklevel=1)
                return store
        refused.append(str(store))
    raise BuildError(
        f"there is no folder for the cache: tried {' and '.join(refused)}."
        " Set ONNXSMITH_CACHE to a folder that you can write to"
    )


def _stores() -> Iterator[str]:
    """The user's cache, then a stand-in for when the home folder is read-only."""
    if not (root := os.environ.get("ONNXSMITH_CACHE")):
        import platformdirs

        root = platformdirs.user_cache_dir("onnxsmith", appauthor=False)
    # A folder of our own inside, so that no file of the user's is ever evicted.
    yield os.path.join(os.path.abspath(os.path.expanduser(root)), "v1")
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else "cache"
        yield os.path.join(tempfile.gettempdir(), f"onnxsmith-{user}")


def _is_guarded(store: str | Path) -> bool:
    """Entries hold code that gets loaded, so nobody else may be able to write them."""
    try:
        status = os.lstat(store)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and _only_trusted_write(status)


def _is_trusted(store: str, folder: str) -> bool:
    """Where others may enter the store, each path down to the entry's files counts."""
    if not _is_guarded(store):
        return False
    try:
        if not os.lstat(store).st_mode & 0o011:
            return True
        paths = [Path(folder).parent, *_tree(folder)]
        return all(_only_trusted_write(os.lstat(path)) for path in paths)
    except OSError:
        return False


def _only_trusted_write(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022


def _tree(folder: str | Path) -> list[Path]:
    return [Path(folder), *Path(folder).rglob("*")]


@contextmanager
def _locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock is held. Some file systems have none, so nothing relies on it."""
    import filelock  # A warm start takes no lock, and is spared the import.

    lock = filelock.FileLock(path, blocking=wait, mode=0o600)
    with suppress(OSError, NotImplementedError):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with suppress(OSError):  # filelock sees to it that those who wait lock a new file.
                path.unlink()
            lock.release()


def _staging_name(store: Path, key: str) -> Path:
    return store / "staging" / f"{key}.{os.urandom(6).hex()}"


def _publish(store: Path, key: str, build: Callable[[Path], None], label: str) -> Path:
    staging, folder = _staging_name(store, key), store / "entries" / key
    try:
        staging.mkdir()
        build(staging)
        manifest.write(staging, label)
        for path in _tree(staging):  # Whatever the umask. The store's own mode decides who reads.
            path.chmod(0o755 if path.is_dir() or os.access(path, os.X_OK) else 0o644)
        # Without locks, another process may have been first.
        if not (_is_trusted(str(store), str(folder)) and manifest.is_intact(folder)):
            _remove(folder)
            try:
                staging.rename(folder)
            except OSError:
                if not manifest.is_intact(folder):
                    raise
    except OSError as error:
        if error.errno in _DISK_FULL:
            raise ResourceError(
                f"no space is left for the cache in {store}."
                " Free some, or set ONNXSMITH_CACHE to a folder on another disk"
            ) from error
        raise BuildError(f"cannot build in the cache at {store}: {error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return folder


def _remove(folder: Path) -> bool:
    """Nobody sees half an entry, and a file that is mapped lives on without its name."""
    doomed = _staging_name(folder.parent.parent, "removed")
    try:
        folder.rename(doomed)
    except OSError:  # It is gone already, or Windows has it loaded.
        return False
    _delete(doomed)
    return True


def _delete(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _sweep(store: Path) -> None:
    """Delete what killed processes left behind."""
    with suppress(OSError):
        for path in list((store / "staging").iterdir()):
            with _locked(path.with_suffix(".lock"), wait=False) as held, suppress(OSError):
                old = not held and time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
                if path.suffix != ".lock" and (held or old):
                    _delete(path)


def _measure(folder: Path) -> Entry:
    label, sizes = manifest.describe(folder)
    blocks = 2 + sum(-(-size // _BLOCK) for size in sizes)
    try:
        return Entry(folder, label, blocks * _BLOCK, folder.stat().st_mtime)
    except OSError:
        return Entry(folder, label, 0, 0.0)


def _scan(store: Path) -> list[Entry]:
    found = map(_measure, (store / "entries").iterdir())
    return sorted(found, key=lambda item: item.last_used, reverse=True)


def _account(store: Path, size: int) -> int:
    """Add to the total, and return it."""
    with suppress(OSError), open(store / "usage", "ab", buffering=0) as usage:
        usage.write(bytes(size // _BLOCK))
        return usage.tell() * _BLOCK
    return 0


def _evict(store: Path, target: int) -> bool:
    """Remove the oldest entries until the rest fit. Returns whether any went."""
    found = _scan(store)
    before = total = sum(item.size for item in found)
    for item in reversed(found):
        if total <= target or time.time() - item.last_used < _GRACE_SECONDS:
            break
        if _remove(item.path):
            total -= item.size
    # Where recent entries alone are too many, count only the target, or each build would scan.
    with suppress(OSError):
        os.truncate(store / "usage", min(total, int(size_limit() * _LOW_WATER)) // _BLOCK)
    return total < before

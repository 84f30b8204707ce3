"""Private staging directories next to an output.

The owner of a staging directory locks a file inside it, and the operating system releases the lock when the process
exits. Other processes use that lock to distinguish an abandoned directory from an active directory.
"""

import random
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

STAGING_PREFIX = ".synthreg-partial-"
# On Windows, mode 0o700 sets an owner-only access list, which files keep when they are renamed out of the directory.
STAGING_MODE = 0o777 if sys.platform == "win32" else 0o700
_LOCK_FILE, _COMMIT_MARKER = "lock", "committing"
_COMMIT_TIMEOUT_S = 120.0


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`. On exit, remove it and any newly created parent directory that is empty."""
    remove_abandoned_staging(parent)
    missing_parents = [path for path in (parent, *parent.parents) if not path.exists()]
    with ExitStack() as cleanup:
        for path in reversed(missing_parents):
            cleanup.callback(remove_empty_directory, path)
        while True:  # another process can remove the directory as abandoned before it is locked
            staging = parent / f"{STAGING_PREFIX}{secrets.token_hex(4)}"
            cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
            staging.mkdir(STAGING_MODE, parents=True)
            with suppress(FileNotFoundError):
                lock = cleanup.enter_context((staging / _LOCK_FILE).open("ab"))
                if _try_lock(lock) is not False and (staging / _LOCK_FILE).exists():
                    break
        yield staging


@contextmanager
def lock_for_commit(staging: Path) -> Iterator[None]:
    """Acquire a lock that is exclusive among the staging directories with the same parent as `staging`."""
    marker, deadline = staging / _COMMIT_MARKER, time.monotonic() + _COMMIT_TIMEOUT_S
    marker.touch()
    while any(other != marker for other in staging.parent.glob(f"{STAGING_PREFIX}*/{_COMMIT_MARKER}")):
        marker.unlink()
        if time.monotonic() > deadline:
            raise TimeoutError(f"another process has been writing there for over {_COMMIT_TIMEOUT_S:g} s")
        time.sleep(random.uniform(0.01, 0.1))
        remove_abandoned_staging(staging.parent)
        marker.touch()
    try:
        yield
    finally:
        marker.unlink()


def remove_abandoned_staging(parent: Path) -> None:
    """Remove the staging directories that killed processes left in `parent`."""
    for staging in parent.glob(f"{STAGING_PREFIX}*"):
        if staging.is_symlink():
            continue
        with suppress(OSError), (staging / _LOCK_FILE).open("ab") as lock:
            if _try_lock(lock):
                if sys.platform == "win32":  # Windows cannot delete an open file
                    lock.close()
                shutil.rmtree(staging)


def remove_empty_directory(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()


def _try_lock(file: BinaryIO) -> bool | None:
    """Return whether the exclusive lock was acquired, or None on a file system without locks."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        return None
    return True

"""Just-in-time compilation of kernels, with a disk cache."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path

# These fastmath flags allow reassociation and fused operations, but preserve infinities and NaN.
_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}}


def _create_cache_directory() -> Path | None:
    """Return a writable cache directory, or None if there is none.

    Its name includes a hash of this package's source, because numba does not detect an edit to a callee in another
    file.
    """
    shared_source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    source_hash = hashlib.sha256(shared_source + str(numba.config.BOUNDSCHECK).encode()).hexdigest()[:12]
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("SynthReg", appauthor=False))
    directory = root / f"kernels-{source_hash}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return directory if os.access(directory, os.W_OK) else None


_CACHE_DIRECTORY = _create_cache_directory()


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` compiled to release the GIL.

    It may call compiled functions of its module and of this package only: the cache tracks no other source file.
    """
    if _CACHE_DIRECTORY is None:
        return numba.njit(**_JIT_OPTIONS)(function)
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE_DIRECTORY)
    try:
        return numba.njit(cache=True, **_JIT_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = previous_directory


def compile_inline_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` compiled for inlining into kernels. Python code cannot call it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_JIT_OPTIONS)(
        function
    )

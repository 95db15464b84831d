"""The one way in which kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},  # not "nnan": NaN marks entries that were not measured
}
GOLDEN, MIXERS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_GOLDEN, _FIRST, _SECOND = map(np.uint64, (GOLDEN, *MIXERS))


_INLINED_SOURCE = b"".join(Path(__file__).with_name(name).read_bytes() for name in ("jit.py", "lanes.py"))


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile serially and without the GIL: numba's own thread pool clashes with torch's and with forks."""
    # numba's cache watches only the kernel's own file, so what it inlines from others goes into its name there.
    used = [function.__globals__.get(name) for name in function.__code__.co_names]
    constants = repr([value for value in used if isinstance(value, int | float)])
    function.__qualname__ += f"_{zlib.crc32(_INLINED_SOURCE + constants.encode()):08x}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # a read-only install and home leave nowhere to cache
        return numba.njit(**_OPTIONS)(function)


@kernel
def mix(state: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: 64 random bits from a counter."""
    state = (state ^ (state >> np.uint64(30))) * _FIRST
    state = (state ^ (state >> np.uint64(27))) * _SECOND
    return state ^ (state >> np.uint64(31))


@kernel
def stream(key: int, index: int) -> np.uint64:
    """The key of the `index`-th random stream under `key`, whatever the order in which they are asked for."""
    return mix(np.uint64(key) + (np.uint64(index) + np.uint64(1)) * _GOLDEN)


@kernel
def uniform(key: int, index: int) -> float:
    """The `index`-th number in [0, 1) of stream `key`."""
    return np.int64(stream(key, index) >> np.uint64(11)) * 2.0**-53


@kernel
def normal(key: int, index: int) -> float:
    """The `index`-th standard normal number of stream `key`, from its uniform ones at twice that index."""
    return np.sqrt(-2 * np.log(1 - uniform(key, 2 * index))) * np.cos(2 * np.pi * uniform(key, 2 * index + 1))

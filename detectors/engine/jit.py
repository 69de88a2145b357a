"""Loops for a CPU, compiled by Numba. Each does in one pass over memory what would take torch several."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

F32 = np.float32  # any other float in a loop would turn it into float64
LOG2_E = F32(1 / math.log(2))
_TAYLOR = tuple(F32(math.log(2) ** power / math.factorial(power)) for power in range(6, -1, -1))
# Sums may be reordered, but a NaN stays one.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}


def kernel(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder can be written to
        return numba.njit(function, **_OPTIONS)


@numba.njit(forceinline=True, **_OPTIONS)
def exp2(x: F32) -> F32:
    """To float32's precision, from 2^-100 to 2^100. Unlike the library's, it leaves a loop vectorised."""
    x = F32(-100) if x < F32(-100) else F32(100) if x > F32(100) else x
    whole = np.rint(x)
    power = F32(0)
    for coefficient in _TAYLOR:
        power = power * (x - whole) + coefficient
    return power * np.int32((np.int32(whole) + 127) << 23).view(np.float32)

"""Decorators for hot loops, which numba compiles once per machine and runs without the GIL.

There is no `fastmath`, because both sides of a link must compute the same bits on different
processors.
"""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np
from numba.extending import overload, register_jitable

from wzfl import randomness
from wzfl.compression import KERNELS
from wzfl.compression.kernel_cache import OPTIONS, CachedKernel

_Function = TypeVar("_Function", bound=Callable[..., Any])

as_int = cast(Callable[[Any], int], np.int64)
"""In kernels `int` leaves an unsigned number unsigned."""


def helper(function: _Function) -> _Function:
    """Compile a function that only kernels call."""
    return cast(_Function, register_jitable(**OPTIONS)(function))


def uncounted(function: _Function) -> _Function:
    """A helper that neither allocates nor returns an array, so references need no counting."""
    return cast(_Function, register_jitable(**OPTIONS, _nrt=False)(function))


def inlined(function: _Function) -> _Function:
    """A small `uncounted` helper for inner loops."""
    return cast(_Function, register_jitable(**OPTIONS, forceinline=True, _nrt=False)(function))


def kernel(signature: Any, preload: bool = True) -> Callable[[_Function], _Function]:
    """Compile a function that Python or other kernels call, for one numba signature.

    That happens at its first call from Python, or with `preload` already in `load_kernels`.
    """

    def decorate(function: _Function) -> _Function:
        cached = CachedKernel(function, signature, preload)
        KERNELS.append(cached)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return (cached.dispatcher or cached.load())(*arguments)

        overload(call, jit_options=OPTIONS, strict=False)(lambda *arguments: function)
        return cast(_Function, call)

    return decorate


def preload(*modules: ModuleType) -> None:
    """Have `load_kernels` load all kernels of these modules."""
    for each in KERNELS:
        each.preload |= any(each.function.__module__ == module.__name__ for module in modules)


word = helper(randomness.word)

"""The hardware that models run on, and the threads that feed it."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from threading import Barrier, Lock
from typing import TypeVar

import torch

from detectors.engine.int8 import multiplying_in_int8
from detectors.errors import InputError
from detectors.settings import EngineSettings

T = TypeVar("T")
R = TypeVar("R")

_starting_lanes = Lock()


@dataclass(frozen=True)
class Device:
    type: str  # cpu or cuda
    dtypes: tuple[torch.dtype, ...]  # those that matrix products may use, fastest first
    batch_tokens: int
    lanes: int  # batches in progress at once

    @classmethod
    def choose(cls, settings: EngineSettings, checks_int8: bool = False) -> "Device":
        """int8 is only for a model that `checks_int8` against float32, and only under a wide tolerance."""
        cuda = settings.device != "cpu" and torch.cuda.is_available()
        if settings.device == "cuda" and not cuda:
            raise InputError("--device cuda was asked for, but torch finds no GPU.")
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False) if cuda else cpu_has_bfloat16()
        has_int8 = checks_int8 and settings.is_rough and not cuda and cpu_has_int8()
        rough = (torch.bfloat16,) if has_bfloat16 else (torch.int8,) if has_int8 else ()
        dtypes = {
            "auto": (*rough, torch.float32),
            "float32": (torch.float32,),
            "bfloat16": (torch.bfloat16,),
        }[settings.precision]
        _tune_memory()
        if cuda:
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and few shapes recur
            return cls("cuda", dtypes, settings.batch_tokens or 16_384, lanes=2)  # one prepares while the other waits
        return cls("cpu", dtypes, settings.batch_tokens or 1024, lanes=torch.get_num_threads())

    def computing_in(self, dtype: torch.dtype) -> AbstractContextManager[object]:
        """A context in which this thread's matrix products use `dtype`. Residuals and norms stay in float32."""
        if dtype == torch.int8:
            return multiplying_in_int8()
        return torch.autocast(self.type, torch.bfloat16, enabled=dtype == torch.bfloat16, cache_enabled=False)

    def map(self, function: Callable[[T], R], batches: Sequence[T], repeatable: bool = False) -> list[R]:
        """Run each batch on one core. That beats splitting every operation over all cores, and shares the weights.

        Too few batches for the cores are split after all, unless the result must be `repeatable` to the last bit.
        """
        function = torch.inference_mode()(function)
        if 2 * len(batches) <= self.lanes and not repeatable:
            return list(map(function, batches))
        with _starting_lanes:
            lanes = _lanes(self.lanes, self.type)
        return list(lanes.map(function, batches))


def gpu_memories() -> list[int]:
    """The bytes of each GPU that torch can use."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_properties(index).total_memory for index in range(count)]


def cores_in_use() -> int:
    return torch.get_num_threads()


@contextmanager
def one_core() -> Iterator[None]:
    """For many tiny operations. Split over cores, each would wait for any core that another program holds."""
    default = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(default)


def side_by_side(function: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """Runs long jobs, each on a core of its own."""
    cores = cores_in_use()
    with one_core(), ThreadPoolExecutor(cores) as threads:
        return list(threads.map(function, jobs))


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 natively. Emulation is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def cpu_has_int8() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@functools.cache
def _lanes(count: int, device_type: str) -> ThreadPoolExecutor:
    lanes, all_started, default = ThreadPoolExecutor(count, "curvescan-lane"), Barrier(count), torch.get_num_threads()

    def use_one_core(_: int) -> None:
        torch.get_num_threads()  # the first call in a thread applies the process's default, which must not come later
        torch.set_num_threads(1)
        if device_type == "cuda":
            torch.cuda.synchronize()  # gives the thread its context, for want of which cuBLAS warns
        all_started.wait()

    list(lanes.map(use_one_core, range(count)))
    torch.set_num_threads(default)  # which the lanes have changed for threads yet to start
    return lanes


@functools.cache
def _tune_memory() -> None:
    # oneDNN keeps a kernel for each shape that it meets, and at its default of 1,024 they come to over a gigabyte.
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "128")
    # Stop glibc from returning each large tensor to the kernel: faulting it in again costs more than filling it.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(top_pad, 64 << 20)

"""What runs in Ray's workers: the readers of units, and the actors of a pool."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata

from rayutils.parcels import Parcel, unpack
from rayutils.units import Source

Transform = Callable[[pa.Table], pa.Table]


class Units(ray.data.Datasource):
    def __init__(self, sources: Sequence[Source], pacer: Any) -> None:
        super().__init__()
        self.sources, self.pacer = sources, pacer

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, **_: Any) -> list[Any]:
        firsts = itertools.accumulate((source.units for source in self.sources), initial=0)
        return [
            ray.data.ReadTask(
                partial(_read, source, first, self.pacer),
                BlockMetadata(num_rows=source.units, size_bytes=None, exec_stats=None, input_files=None),
            )
            for source, first in zip(self.sources, firsts, strict=False)
        ]


def _read(source: Source, first: int, pacer: Any) -> Iterator[pa.Table]:
    for index, unit in enumerate(source.read(), start=first):
        ray.get(pacer.admit.remote(index))
        yield (Parcel(index, error=unit) if isinstance(unit, str) else Parcel(index, unit)).pack()


class PoolActor:
    def __init__(self, step: int, load: Callable[[], Transform], pacer: Any) -> None:
        pacer.placed.remote(step)
        self.transform = load()
        self.lock, self.busy_until = threading.Lock(), 0.0

    def __call__(self, row: pa.Table) -> pa.Table:
        started, (parcel,) = time.time(), unpack(row)
        if parcel.table is None:
            return row
        table = self.transform(parcel.table)
        with self.lock:  # time spent on two units at once counts once
            since, self.busy_until = max(started, self.busy_until), time.time()
            seconds = [*parcel.seconds, self.busy_until - since]
        return Parcel(parcel.index, table, seconds=seconds, began=min(parcel.began, started)).pack()

"""What runs in Ray's workers: the readers of bundles, and the actors of a pool."""

import gc
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata

from rayutils.parcels import Parcel, unpack
from rayutils.units import Source

Transform = Callable[[pa.Table], pa.Table]

BUNDLES_AN_ACTOR = 2  # at once, so that one is tokenised while the other computes
DEATHS_TO_BLAME = 2  # on one row, while the actor did nothing else


class Bundles(ray.data.Datasource):
    def __init__(self, sources: Sequence[Source], pacer: Any) -> None:
        super().__init__()
        self.sources, self.pacer = sources, pacer

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, **_: Any) -> list[Any]:
        firsts = itertools.accumulate((source.bundles for source in self.sources), initial=0)
        return [
            ray.data.ReadTask(
                update_wrapper(partial(_read, source, first, self.pacer), _read),  # Ray asks a large task for its name
                BlockMetadata(num_rows=source.bundles, size_bytes=None, exec_stats=None, input_files=None),
            )
            for source, first in zip(self.sources, firsts, strict=False)
        ]


def _read(source: Source, first: int, pacer: Any) -> Iterator[pa.Table]:
    for index, load in enumerate(source.read(), start=first):
        ray.get(pacer.admit.remote(index))
        yield Parcel(index, load.table, load.errors).pack()


class PoolActor:
    """Ray hands a bundle out again if its actor dies. It is then done row by row, to find any row that is the cause."""

    def __init__(self, step: int, load: Callable[[], Transform], pacer: Any) -> None:
        pacer.placed.remote(step)
        gc.disable()  # or it spends a second on the modules that are being imported
        self.step, self.pacer, self.transform = step, pacer, load()
        gc.enable()
        self.clock, self.busy_until = threading.Lock(), 0.0
        self.door, self.places = threading.Lock(), threading.Semaphore(BUNDLES_AN_ACTOR)

    def __call__(self, row: pa.Table) -> pa.Table:
        started, (parcel,) = time.time(), unpack(row)
        if parcel.table is None:
            return replace(parcel, seconds=[*parcel.seconds, 0]).pack()
        if deaths := ray.get(self.pacer.begin.remote(self.step, parcel.index, None)):
            with self._holding(BUNDLES_AN_ACTOR):
                parcel = self._row_by_row(parcel, parcel.table, deaths)
        else:
            with self._holding(1):
                parcel = replace(parcel, table=self.transform(parcel.table))
        self.pacer.end.remote(self.step, parcel.index, None)
        with self.clock:  # time spent on two bundles at once counts once
            since, self.busy_until = max(started, self.busy_until), time.time()
            seconds = [*parcel.seconds, self.busy_until - since]
        return replace(parcel, seconds=seconds, began=min(parcel.began, started)).pack()

    def _row_by_row(self, parcel: Parcel, table: pa.Table, deaths: Mapping[int | None, int]) -> Parcel:
        results, lost = {}, list(parcel.lost)
        for row in sorted(range(len(table)), key=lambda row: -deaths.get(row, 0)):  # suspects first
            if deaths.get(row, 0) >= DEATHS_TO_BLAME:
                lost.append(table[row : row + 1])
                continue
            ray.get(self.pacer.begin.remote(self.step, parcel.index, row))
            results[row] = self.transform(table[row : row + 1])
            self.pacer.end.remote(self.step, parcel.index, row)
        tables = [results[row] for row in sorted(results)]
        return replace(parcel, table=pa.concat_tables(tables).combine_chunks() if tables else None, lost=lost)

    @contextmanager
    def _holding(self, places: int) -> Iterator[None]:
        with self.door:
            for _ in range(places):
                self.places.acquire()
        try:
            yield
        finally:
            self.places.release(places)

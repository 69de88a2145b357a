"""Streams work units through actor pools with Ray Data.

A unit travels as one row that holds its table in Arrow's IPC form. So Ray never splits or merges units, and each
comes back whole, ready to commit.
"""

import asyncio
import itertools
import math
import os
import re
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayutils.errors import Failed
from rayutils.pools import Pool
from rayutils.units import Source

Transform = Callable[[pa.Table], pa.Table]

UNITS_AN_ACTOR = 2  # at once, so that one is tokenised while the other computes
ATTEMPTS = 4  # of a unit whose actor keeps dying
HEARTBEAT_SECONDS = 10
_PARCEL = pa.schema(
    {
        "index": pa.int64(),
        "table": pa.large_binary(),
        "error": pa.string(),
        "seconds": pa.list_(pa.float64()),
        "began": pa.float64(),
    }
)


@dataclass(frozen=True)
class Result:
    index: int  # of the unit, counted through all sources
    table: pa.Table | None  # None if the unit could not be read
    error: str | None
    seconds: list[float]  # that each pool was busy for it
    began: float  # when the first pool took it up, in seconds since the epoch


def stream(
    sources: Sequence[Source],
    steps: Sequence[tuple[Pool, Callable[[], Transform]]],
    on_wait: Callable[[str], None],
) -> Generator[Result, None, None]:
    """Each unit, as soon as it has been through every pool. An actor builds its transform by calling the loader."""
    pools = [pool for pool, _ in steps]
    actors = sum(pool.actors for pool in pools)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1, "scheduling_strategy": here}
    in_flight = ray.put((UNITS_AN_ACTOR + 1) * actors + 1)
    # Once in a process, Ray's native code warns of an actor whose arguments are in the object store, as those of every
    # pool are. They stay referenced, so it is harmless, and this actor draws the warning while nobody is listening.
    with _native_stderr_closed():
        pacer = ray.remote(**options)(_Pacer).remote(in_flight)

    with _settings():
        dataset = ray.data.read_datasource(
            _Units(sources, pacer), num_cpus=0, concurrency=1 + actors // 8, override_num_blocks=len(sources)
        )
        for step, (pool, load) in enumerate(steps):
            dataset = _through_pool(dataset, pool, (step, load, pacer))

    finished, stopped = 0, threading.Event()

    def heartbeat() -> None:
        while not stopped.wait(HEARTBEAT_SECONDS):
            reply = pacer.report.remote(finished)  # also restores a pacer that was restarted
            if not finished and ray.wait([reply], timeout=HEARTBEAT_SECONDS)[0] and not stopped.is_set():
                _explain_wait([pool for step, pool in enumerate(pools) if step not in ray.get(reply)], on_wait)

    threading.Thread(target=heartbeat, daemon=True).start()
    batches = iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
    try:
        for batch in batches:
            for row in batch.to_pylist():
                yield Result(**row | {"table": _unpack(row["table"])})
                finished += 1
                pacer.report.remote(finished)
    except ray.exceptions.RayError as error:
        raise Failed(_gist(error)) from error
    finally:
        stopped.set()
        batches.close()
        ray.kill(pacer)


@contextmanager
def _settings() -> Iterator[None]:
    """A dataset copies the context when it is made, so the caller's own is restored."""
    original = ray.data.DataContext.get_current()
    context = original.copy()
    context.target_max_block_size = context.target_min_block_size = 1  # pass each unit on as soon as it is ready
    context.execution_no_progress_timeout_s = -1  # a slow unit, or a wait for a node, is no fault
    context.max_consecutive_actor_init_deaths = ATTEMPTS
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = False
    ray.data.DataContext._set_current(context)
    try:
        with warnings.catch_warnings(action="ignore"):  # `max_task_retries` is deprecated, and has no successor
            yield
    finally:
        ray.data.DataContext._set_current(original)


@contextmanager
def _native_stderr_closed() -> Iterator[None]:
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _through_pool(dataset: Any, pool: Pool, arguments: tuple[Any, ...]) -> Any:
    environment = {"OMP_NUM_THREADS": str(pool.threads), "RAYON_NUM_THREADS": str(pool.threads)}
    if not pool.gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return dataset.map_batches(
        PoolActor,
        fn_constructor_args=arguments,
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            size=pool.actors,
            max_tasks_in_flight_per_actor=UNITS_AN_ACTOR + 1,
            max_concurrent_calls_per_actor=UNITS_AN_ACTOR,
            enable_true_multi_threading=True,
        ),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        runtime_env={"env_vars": environment},
        max_task_retries=ATTEMPTS - 1,
    )


class PoolActor:
    def __init__(self, step: int, load: Callable[[], Transform], pacer: Any) -> None:
        pacer.placed.remote(step)
        self.transform = load()
        self.lock, self.busy_until = threading.Lock(), 0.0

    def __call__(self, parcel: pa.Table) -> pa.Table:
        started, row = time.time(), parcel.to_pylist()[0]
        if row["error"]:
            return parcel
        table = self.transform(_unpack(row["table"]))
        with self.lock:  # time spent on two units at once counts once
            since, self.busy_until = max(started, self.busy_until), time.time()
            row["seconds"].append(self.busy_until - since)
        return _pack(row | {"began": min(row["began"], started)}, table)


class _Pacer:
    """Holds the readers back to a few units an actor, which bounds memory and what a crash can cost.

    Ray's own backpressure goes by bytes, and would let a fast pool run hours ahead of a slow one.
    """

    def __init__(self, in_flight: int) -> None:
        self.in_flight, self.finished = in_flight, 0
        self.changed = asyncio.Condition()
        self.steps: set[int] = set()

    async def admit(self, index: int) -> None:
        async with self.changed:
            await self.changed.wait_for(lambda: index < self.finished + self.in_flight)

    async def report(self, finished: int) -> set[int]:
        async with self.changed:
            self.finished = max(self.finished, finished)
            self.changed.notify_all()
        return self.steps

    async def placed(self, step: int) -> None:
        self.steps.add(step)


class _Units(ray.data.Datasource):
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
        yield _pack({"index": index, "seconds": [], "began": math.inf}, unit)


def _pack(row: dict[str, Any], unit: pa.Table | str) -> pa.Table:
    if isinstance(unit, str):
        row["error"] = unit
    else:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, unit.schema) as writer:
            writer.write_table(unit)
        row["table"] = sink.getvalue().to_pybytes()
    return pa.Table.from_pylist([row], _PARCEL)


def _unpack(packed: bytes | None) -> pa.Table | None:
    return pa.ipc.open_stream(packed).read_all() if packed else None


def _explain_wait(unplaced: list[Pool], on_wait: Callable[[str], None]) -> None:
    free = ray.available_resources()
    for pool in unplaced:
        if pool.cpus > free.get("CPU", 0) or pool.gpus > free.get("GPU", 0):
            on_wait(
                f"Waiting for the cluster: a {pool.name} actor needs {pool.cpus:g} CPU and {pool.gpus:g} GPU, "
                f"and {free.get('CPU', 0):g} CPU and {free.get('GPU', 0):g} GPU are free."
            )


def _gist(error: BaseException) -> str:
    """The innermost cause, from the tracebacks that Ray folds into one message."""
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "Ray stopped an actor because the machine ran out of memory."
    causes = re.findall(r"^[\w.]*(?:Error|Exception): (.+)", str(error), re.MULTILINE)
    if causes:
        return causes[0]
    if isinstance(error, ray.exceptions.RayActorError):
        return f"An actor died {ATTEMPTS} times on the same work, which is often a lack of memory."
    return " ".join(str(error).split())[:300]

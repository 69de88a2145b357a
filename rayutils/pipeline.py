"""Streams bundles of work through actor pools with Ray Data."""

import itertools
import re
import secrets
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import ray
import ray.data

from rayutils.errors import Failed
from rayutils.pacer import start_pacer
from rayutils.parcels import Parcel, unpack
from rayutils.pools import Pool
from rayutils.units import Source
from rayutils.workers import BUNDLES_AN_ACTOR, Bundles, PoolActor, Transform

ATTEMPTS = 30  # of a bundle whose actor keeps dying; each row that is blamed takes two
STARTS = 4  # of an actor that dies while it loads
HEARTBEAT_SECONDS = 5
BEATS_A_NOTICE = 4  # of a wait; an actor that is only starting must not cause one

Step = tuple[Pool, Callable[[], Transform]]  # an actor builds its transform by calling the loader


def stream(
    sources: Sequence[Source],
    steps: Sequence[Step],
    on_wait: Callable[[str], None] | None = None,
    outgrown: Callable[[], bool] | None = None,
) -> Generator[Parcel, None, None]:
    """Each bundle, as soon as it has been through every pool. Ends early once the pools are `outgrown`."""
    pools = [pool for pool, _ in steps]
    actors = sum(pool.actors for pool in pools)
    finished, stopped = 0, threading.Event()

    def heartbeat() -> None:
        for beat in itertools.takewhile(lambda _: not stopped.wait(HEARTBEAT_SECONDS), itertools.count(1)):
            with suppress(ray.exceptions.RayError):  # the pacer is restarting, or the run has just ended
                if (executor := dataset._current_executor) and outgrown and outgrown():
                    stopped.set()
                    executor.shutdown(force=True)  # an actor whose node is gone would be awaited for ever
                    return
                placed = ray.get(pacer.report.remote(finished), timeout=HEARTBEAT_SECONDS)
                if on_wait and not finished and beat % BEATS_A_NOTICE == 0:
                    _explain_wait([pool for step, pool in enumerate(pools) if step not in placed], on_wait)

    pacer = start_pacer((BUNDLES_AN_ACTOR + 1) * actors + 1)
    with _settings():
        readers = {"num_cpus": 0, "concurrency": 1 + actors // 8, "override_num_blocks": len(sources)}
        dataset = _through_pools(ray.data.read_datasource(Bundles(sources, pacer), **readers), steps, pacer)
    batches = iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
    beating = threading.Thread(target=heartbeat, daemon=True)
    beating.start()
    try:
        with closing(batches):
            for parcel in (parcel for batch in batches for parcel in unpack(batch)):
                yield parcel
                finished += 1
                pacer.report.remote(finished)
    except ray.exceptions.RayError as error:
        if not stopped.is_set():
            raise Failed(_gist(error)) from error
    finally:
        stopped.set()
        beating.join()  # a call to Ray after its shutdown would start a new one, without the private settings
        ray.kill(pacer)


def extend(
    dataset: Any, rows: int, before: Transform, steps: Sequence[Step], after: Callable[[Parcel], pa.Table]
) -> Any:
    """The caller's own dataset, passed through the pools in lots of so many rows."""

    def pack(batch: pa.Table) -> pa.Table:
        return Parcel(secrets.randbits(63), before(batch)).pack()

    def open_up(parcels: pa.Table) -> Iterator[pa.Table]:
        yield from map(after, unpack(parcels))

    packed = dataset.map_batches(pack, batch_size=rows, batch_format="pyarrow", num_cpus=0.01)
    # No CPU is reserved: the caller's own reads and writes need one each, and would wait for ever.
    unreserved = [(replace(pool, cpus=0), load) for pool, load in steps]
    with warnings.catch_warnings(action="ignore"):
        scored = _through_pools(packed.repartition(target_num_rows_per_block=1), unreserved, start_pacer(0))
    return scored.map_batches(open_up, batch_size=None, batch_format="pyarrow", num_cpus=0.01)


def _through_pools(dataset: Any, steps: Sequence[Step], pacer: Any) -> Any:
    for step, (pool, load) in enumerate(steps):
        dataset = _through_pool(dataset, pool, (step, load, pacer))
    return dataset


@contextmanager
def _settings() -> Iterator[None]:
    """A dataset copies the context when it is made, so the caller's own is restored."""
    original = ray.data.DataContext.get_current()
    context = original.copy()
    context.target_max_block_size = context.target_min_block_size = 1  # pass each unit on as soon as it is ready
    context.execution_no_progress_timeout_s = -1  # a slow unit, or a wait for a node, is no fault
    context.max_consecutive_actor_init_deaths = STARTS
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = False
    ray.data.DataContext._set_current(context)
    try:
        with warnings.catch_warnings(action="ignore"):  # `max_task_retries` is deprecated, and has no successor
            yield
    finally:
        ray.data.DataContext._set_current(original)


def _through_pool(dataset: Any, pool: Pool, arguments: tuple[Any, ...]) -> Any:
    environment = {"OMP_NUM_THREADS": str(pool.threads), "RAYON_NUM_THREADS": str(pool.threads)}
    environment["OMP_WAIT_POLICY"] = "passive"  # pools share cores, and a thread that spins takes one from the others
    if not pool.gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return dataset.map_batches(
        PoolActor,
        fn_constructor_args=arguments,
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            size=pool.actors,
            max_tasks_in_flight_per_actor=BUNDLES_AN_ACTOR + 1,
            max_concurrent_calls_per_actor=BUNDLES_AN_ACTOR,
            enable_true_multi_threading=True,
        ),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        runtime_env={"env_vars": environment},
        max_task_retries=ATTEMPTS - 1,
    )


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
        return "An actor died again and again, which is often a lack of memory."
    return " ".join(str(error).split())[:300]

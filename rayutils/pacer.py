"""Holds the readers back to a few units an actor, which bounds memory and what a crash can cost.

Ray's own backpressure goes by bytes, and would let a fast pool run hours ahead of a slow one.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class Pacer:
    def __init__(self, in_flight: int) -> None:
        self.in_flight, self.finished = in_flight, 0
        self.changed = asyncio.Condition()
        self.steps: set[int] = set()

    async def admit(self, index: int) -> None:
        async with self.changed:
            await self.changed.wait_for(lambda: index < self.finished + self.in_flight)

    async def report(self, finished: int) -> set[int]:
        """Takes the count of finished units, which also restores a restarted pacer. Gives the steps with an actor."""
        async with self.changed:
            self.finished = max(self.finished, finished)
            self.changed.notify_all()
        return self.steps

    async def placed(self, step: int) -> None:
        self.steps.add(step)


@contextmanager
def running_pacer(in_flight: int) -> Iterator[Any]:
    """The handle of a pacer on the driver's node."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here)(Pacer)
    # Once in a process, Ray's native code warns of an actor whose arguments are in the object store, as those of every
    # pool are. They stay referenced, so it is harmless, and this actor draws the warning while nobody is listening.
    argument = ray.put(in_flight)
    with _native_stderr_closed():
        pacer = actor.remote(argument)
    try:
        yield pacer
    finally:
        ray.kill(pacer)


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

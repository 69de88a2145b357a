"""Holds the readers back to a few bundles an actor, which bounds memory and what a crash can cost.

Ray's own backpressure goes by bytes, and would let a fast pool run hours ahead of a slow one. The pacer also remembers
what actors began and did not finish, since they cannot.
"""

import asyncio
import os
from collections import Counter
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
        self.unfinished: dict[tuple[int, int], Counter[int | None]] = {}

    async def admit(self, index: int) -> None:
        async with self.changed:
            await self.changed.wait_for(lambda: index < self.finished + self.in_flight)

    async def report(self, finished: int) -> set[int]:
        """Takes the count of finished bundles, which also restores a restarted pacer. Gives the steps with an actor."""
        async with self.changed:
            self.finished = max(self.finished, finished)
            self.changed.notify_all()
        return self.steps

    async def placed(self, step: int) -> None:
        self.steps.add(step)

    async def begin(self, step: int, index: int, row: int | None) -> Counter[int | None]:
        """Notes a try at one row of a bundle, or with None at all of it. Gives the earlier tries that never ended."""
        tries = self.unfinished.setdefault((step, index), Counter())
        earlier = tries.copy()
        tries[row] += 1
        return earlier

    async def end(self, step: int, index: int, row: int | None) -> None:
        if row is None:
            self.unfinished.pop((step, index), None)
        else:
            self.unfinished.get((step, index), Counter()).pop(row, None)


def start_pacer(in_flight: int) -> Any:
    """The handle of a pacer on the driver's node. It ends when the last handle is dropped."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here)(Pacer)
    # Once in a process, Ray's native code warns of an actor whose arguments are in the object store, as those of every
    # pool are. They stay referenced, so it is harmless, and this actor draws the warning while nobody is listening.
    argument = ray.put(in_flight)
    with _native_stderr_closed():
        pacer = actor.remote(argument)
    pacer.argument = argument  # a restart needs it
    return pacer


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

"""Runs a list of stages on Ray: groups them into pools, sizes the pools and the work units, and streams the units."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from detectors.errors import CurvescanError, InputError
from detectors.settings import EngineSettings
from detectors.stages.base import Stage, load_all
from jobs.config import Resources
from jobs.reporter import Reporter
from rayutils.errors import Failed, Refused
from rayutils.hardware import Hardware
from rayutils.parcels import Parcel
from rayutils.pools import Demand, Pool, size_pools
from rayutils.session import joins_a_cluster, session
from rayutils.units import Source

# Rough rates, for sizing only. Being wrong by a few times changes how much a crash costs, and no result.
BYTES_A_TOKEN = 4.4
FLOPS = {"cpu": 3e11, "gpu": 1e14}
SLOWDOWN = {"filler": 2.0, "source": 2.0}  # decoding reaches less of the ceiling than scoring does
LEAST_FLOPS_A_TOKEN = 1e7  # stands in for tokenising, and for a wait on an endpoint

UNIT_SECONDS = (10, 120)  # of one core or GPU
UNITS_A_JOB = (8, 64)  # at least, and aimed for
LARGEST_UNIT_BYTES = 2e6


@dataclass(frozen=True)
class Group:
    """Consecutive stages that one pool of actors runs."""

    name: str
    stages: tuple[Stage, ...]

    @property
    def cost(self) -> float:
        flops = sum(stage.flops_per_token() * SLOWDOWN.get(stage.pool or "", 1) for stage in self.stages)
        return max(flops, LEAST_FLOPS_A_TOKEN)


def group_stages(stages: Sequence[Stage]) -> list[Group]:
    """A stage that needs no pool runs with the one before it, or at the very start with the one after."""
    kinds: list[str] = []
    groups: list[list[Stage]] = [[]]
    for stage in stages:
        if stage.pool and stage.pool not in kinds[-1:]:
            groups += [[]] * bool(kinds)
            kinds.append(stage.pool)
        groups[-1].append(stage)
    names = [kind if kind not in kinds[:place] else f"{kind} (round 2)" for place, kind in enumerate(kinds)]
    return [Group(name, tuple(group)) for name, group in zip(names or ["scorer"], groups, strict=True)]


@contextmanager
def as_curvescan_errors() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise InputError(str(error)) from error
    except Failed as error:
        raise CurvescanError(str(error)) from error


class Execution:
    def __init__(
        self, stages: Sequence[Stage], resources: Resources, engine: EngineSettings, reporter: Reporter
    ) -> None:
        """Refuses pools that this machine cannot hold. A cluster is looked at only once it is joined."""
        from detectors.engine.device import gpu_memories

        self.groups, self.resources, self.engine, self.reporter = group_stages(stages), resources, engine, reporter
        self.embedded = not joins_a_cluster(resources.address)
        self.costs = [group.cost for group in self.groups]
        if self.embedded:
            self._fit(Hardware.of_this_machine(gpu_memories()))

    @contextmanager
    def on_hardware(self) -> Iterator[None]:
        """Inside, the hardware is known. That joins a cluster, but starts nothing on this machine."""
        with nullcontext() if self.embedded else session(self.resources.address, 0, 0):
            if not self.embedded:
                self._fit(Hardware.of_the_cluster())
            yield

    def ready(self) -> AbstractContextManager[None]:
        """Inside this and `on_hardware`, units can be streamed."""
        if not self.embedded:
            return nullcontext()
        self.fetch_weights()
        return session(self.resources.address, self.hardware.cpus, self.hardware.gpus, {"HF_HUB_OFFLINE": "1"})

    def fetch_weights(self) -> None:
        """Once, here, and not in every actor at the same time."""
        for model in {model for group in self.groups for stage in group.stages for model in stage.models()}:
            if not model.checkpoint.has_weights():
                self.reporter.note(f"Downloading {model.checkpoint.name} ({model.parameters / 1e6:,.0f}M parameters)")
            model.checkpoint.all_files()

    def pools(self) -> list[Pool]:
        chosen = {"filler": self.resources.filler_actors, "scorer": self.resources.scorer_actors}
        demands = []
        for group, cost in zip(self.groups, self.costs, strict=True):
            memory = sum(stage.weight_bytes(self.engine.precision, bool(self.hardware.gpus)) for stage in group.stages)
            actors = chosen.get(group.name.split()[0]) or (None if memory else 1)
            demands.append(Demand(group.name, cost, memory, memory > 0, actors))
        return size_pools(demands, self.hardware, self.resources.threads, self.resources.gpus_per_actor)

    @property
    def workers(self) -> int:
        return self.hardware.gpus or self.hardware.cpus

    def estimated_seconds(self, text_bytes: float) -> float:
        """Of one core or GPU."""
        flops = text_bytes / BYTES_A_TOKEN * sum(group.cost for group in self.groups)
        return flops / FLOPS["gpu" if self.hardware.gpus else "cpu"]

    def unit_bytes(self, job_bytes: float) -> float:
        """Large enough for full batches; small enough to reach every actor, and to make a crash cheap."""
        shortest, longest = (seconds / self.estimated_seconds(1) for seconds in UNIT_SECONDS)
        fewest, aim = (max(count, 2 * self.workers) for count in UNITS_A_JOB)
        return min(max(job_bytes / aim, shortest), longest, job_bytes / fewest, LARGEST_UNIT_BYTES)

    def stream(self, sources: Sequence[Source], trial: bool = False) -> Generator[Parcel, None, None]:
        """With `trial`, each pool has one actor, so that their costs can be compared."""
        from rayutils.pipeline import stream

        units = 1 if trial else sum(source.units for source in sources)
        pools = [replace(pool, actors=min(pool.actors, units)) for pool in self.pools()]
        self.reporter.note(f"Pools: {', '.join(map(str, pools))}")
        steps = [(pool, partial(load_all, group.stages)) for pool, group in zip(pools, self.groups, strict=True)]
        return stream(sources, steps, self.reporter.warn)

    def _fit(self, hardware: Hardware) -> None:
        gpus = 0 if self.engine.device == "cpu" else self.resources.gpus
        if gpus is None and not hardware.gpus and (self.engine.device == "cuda" or self.resources.gpus_per_actor):
            gpus = 1
        if self.engine.device == "cuda" and gpus == 0:
            raise InputError("--device cuda contradicts --gpus 0.")
        self.hardware = hardware.limited_to(self.resources.cpus, gpus)
        self.pools()

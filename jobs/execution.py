"""Runs a list of stages on Ray: groups them into pools, sizes the pools and the work units, and streams the units."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from detectors.errors import CurvescanError, InputError
from detectors.settings import EngineSettings
from detectors.stages.base import Stage, Transform, load_all
from detectors.stages.judge import UNKNOWN
from jobs.config import Resources
from jobs.reporter import Reporter
from rayutils.errors import Failed, Refused
from rayutils.hardware import Hardware
from rayutils.parcels import Parcel
from rayutils.parts import conformed
from rayutils.pools import Demand, Pool, size_pools
from rayutils.session import joins_a_cluster, session
from rayutils.units import Source

# Rough rates, for sizing only. Being wrong by a few times changes how much a crash costs, and no result.
BYTES_A_TOKEN = 4.4
FLOPS = {"cpu": 3e11, "cpu without bfloat16": 1e11, "gpu": 1e14}
SLOWDOWN = {"filler": 2.0, "source": 2.0}  # decoding reaches less of the ceiling than scoring does
LEAST_FLOPS_A_TOKEN = 1e7  # stands in for tokenising, and for a wait on an endpoint
SCREEN, SCREEN_FLOPS_A_TOKEN = "screen", 3e5  # the one pool of a job without models

FILLS_A_GPU = 3e9  # FLOPs a token of a model with which one actor does; GPT-2 XL has about as many
MOST_TO_FILL_A_GPU = 4

UNIT_SECONDS = (40, 120)  # of one core or GPU; in shorter ones, the dear tiers of a cascade get no full batch
UNITS_A_JOB = (8, 64)  # at least, and aimed for
LARGEST_UNIT_BYTES = 4e6
GROWTH = 1.25  # of a cluster, from which it pays to start the pools again

CRASHED = "crashed_worker"  # the status of a row that does so whenever it is tried


@dataclass(frozen=True)
class Group:
    """Consecutive stages that one pool of actors runs."""

    name: str
    stages: tuple[Stage, ...]

    @property
    def cost(self) -> float:
        flops = sum(stage.flops_per_token() * SLOWDOWN.get(stage.pool or "", 1) for stage in self.stages)
        return SCREEN_FLOPS_A_TOKEN if self.name == SCREEN else max(flops, LEAST_FLOPS_A_TOKEN)

    @property
    def actors_to_fill_a_gpu(self) -> int:
        largest = max((model.flops_per_token for stage in self.stages for model in stage.models()), default=FILLS_A_GPU)
        return min(max(int(FILLS_A_GPU / largest), 1), MOST_TO_FILL_A_GPU)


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
    return [Group(name, tuple(group)) for name, group in zip(names or [SCREEN], groups, strict=True)]


@contextmanager
def as_curvescan_errors() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise InputError(str(error)) from error
    except Failed as error:
        raise CurvescanError(str(error)) from error


def result_of(parcel: Parcel, schema: pa.Schema) -> pa.Table:
    """The parcel's rows. One that crashes its actor keeps its input columns, and gets a status and no score."""
    carried, outcome = schema.names[: schema.names.index("status")], {"status": [CRASHED], "verdict": [UNKNOWN]}
    lost = [pa.table({name: row[name] for name in carried} | outcome) for row in parcel.lost]
    return pa.concat_tables(
        [conformed(table, schema) for table in (parcel.table, *lost) if table] or [schema.empty_table()]
    )


class Execution:
    def __init__(
        self, stages: Sequence[Stage], resources: Resources, engine: EngineSettings, reporter: Reporter
    ) -> None:
        """Refuses pools that this machine cannot hold. A cluster is looked at only once it is joined."""
        self.groups, self.resources, self.engine, self.reporter = group_stages(stages), resources, engine, reporter
        self.embedded = not joins_a_cluster(resources.address)
        self.costs = [group.cost for group in self.groups]
        self.has_models, self.least_gpus = any(stage.models() for stage in stages), 0
        if self.embedded:
            self._fit(Hardware.of_this_machine(self.local_gpus()))

    def local_gpus(self) -> list[int]:
        if not self.has_models:  # which spares loading torch
            return []
        from detectors.engine.device import gpu_memories

        return gpu_memories()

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
        scorers = self.resources.scorer_actors
        chosen = {"filler": self.resources.filler_actors, "scorer": scorers, "endpoint": scorers}
        demands = []
        for group, cost in zip(self.groups, self.costs, strict=True):
            memory = sum(stage.weight_bytes(self.engine.precision, bool(self.hardware.gpus)) for stage in group.stages)
            actors = chosen.get(group.name.split()[0]) or (None if memory or group.name == SCREEN else 1)
            demands.append(Demand(group.name, cost, memory, memory > 0, actors, group.actors_to_fill_a_gpu))
        threads = self.resources.threads or (1 if self.groups[0].name == SCREEN else None)
        return size_pools(demands, self.hardware, threads, self.resources.gpus_per_actor if self.has_models else None)

    @property
    def workers(self) -> int:
        return self.hardware.gpus or self.hardware.cpus

    def estimated_seconds(self, text_bytes: float) -> float:
        """Of one core or GPU."""
        flops = text_bytes / BYTES_A_TOKEN * sum(group.cost for group in self.groups)
        return flops / FLOPS["gpu" if self.hardware.gpus else self._kind_of_cpu()]

    def _kind_of_cpu(self) -> str:
        """A cluster's are taken to be like this machine's."""
        if not self.has_models:
            return "cpu"
        from detectors.engine.device import cpu_has_bfloat16

        return "cpu" if cpu_has_bfloat16() else "cpu without bfloat16"

    def unit_bytes(self, job_bytes: float) -> float:
        """Large enough for full batches; small enough to reach every actor, and to make a crash cheap."""
        shortest, longest = (seconds / self.estimated_seconds(1) for seconds in UNIT_SECONDS)
        fewest, aim = (max(count, 2 * self.workers) for count in UNITS_A_JOB)
        shortest = shortest if self.groups[1:] else longest  # only a chain of pools must be filled and drained
        return min(max(job_bytes / aim, shortest), longest, job_bytes / fewest, LARGEST_UNIT_BYTES)

    def steps(self, most_actors: int) -> list[tuple[Pool, Callable[[], Transform]]]:
        pools = [replace(pool, actors=min(pool.actors, most_actors)) for pool in self.pools()]
        self.reporter.note(f"Pools: {', '.join(map(str, pools))}")
        return [(pool, partial(load_all, group.stages)) for pool, group in zip(pools, self.groups, strict=True)]

    def stream(
        self, bundles: int, sources: Callable[[list[int]], Sequence[Source]], trial: bool = False
    ) -> Generator[Parcel, None, None]:
        """Each bundle once. When a cluster grows or shrinks, the pools are sized anew for the bundles that are left.

        `sources` reads the bundles at some places. With `trial`, each pool has one actor, so that costs compare.
        """
        from rayutils.pipeline import stream

        left, resizing = set(range(bundles)), False

        def outgrown() -> bool:
            nonlocal resizing
            now, before = self._usable(Hardware.of_the_cluster()), self.hardware
            grown = now.gpus >= GROWTH * before.gpus if now.gpus else now.cpus >= GROWTH * before.cpus
            shrunk = now.gpus < before.gpus or now.cpus < before.cpus
            resizing = shrunk or (grown and not trial and len(left) > 2 * (now.gpus or now.cpus))
            return resizing

        while places := sorted(left):
            steps, resizing = self.steps(1 if trial else len(places)), False
            # The job's own Ray neither grows nor has other users: however slow its actors' start, it is no wait.
            watchers = () if self.embedded else (self.reporter.warn, outgrown)
            with closing(stream(sources(places), steps, *watchers)) as parcels:
                for parcel in parcels:
                    left.remove(places[parcel.index])
                    yield replace(parcel, index=places[parcel.index])
            if left and not resizing:
                raise CurvescanError("Ray ended the job before all its work was done. Run the same command again.")
            if left:
                self._fit(Hardware.of_the_cluster())

    def _usable(self, hardware: Hardware) -> Hardware:
        gpus = self.resources.gpus if self.has_models and self.engine.device != "cpu" else 0
        if (
            gpus is None
            and not hardware.gpus
            and (self.engine.device == "cuda" or self.resources.gpus_per_actor or self.least_gpus)
        ):
            gpus = 1
        return hardware.limited_to(self.resources.cpus, gpus)

    def _fit(self, hardware: Hardware) -> None:
        if self.engine.device == "cuda" and self.resources.gpus == 0:
            raise InputError("--device cuda contradicts --gpus 0.")
        self.hardware = self._usable(hardware)
        self.least_gpus = min(self.hardware.gpus, 1)  # a job that loses its GPUs waits for new ones
        self.pools()

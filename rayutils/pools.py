"""Sizes actor pools for the hardware. Pure arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rayutils.errors import Refused
from rayutils.hardware import Hardware

MOST_THREADS = 4  # of one actor: more would queue for the interpreter lock
# CPU pools get threads for this many times their share of the cores. Whichever pool has work then takes the cores
# that another leaves, so none idles while costs are within this factor of their estimates.
HEADROOM = 2.0
PROCESS_MEMORY = 0.7e9  # an actor's libraries and buffers
GPU_WORKSPACE = 3e9
SPARE_CPUS, SPARE_MEMORY = 2, 3e9  # that the host must have for each of several actors on a GPU
SMALL_GPU = 16e9  # assumed of a cluster's, since Ray does not report their memory


@dataclass(frozen=True)
class Demand:
    name: str
    cost: float  # in any unit that all pools share
    memory: float = 0  # bytes of weights in one actor
    wants_gpu: bool = True
    actors: int | None = None  # the user's choice
    to_fill_a_gpu: int = 1  # actors: with small models, one cannot hand out work as fast as a GPU does it


@dataclass(frozen=True)
class Pool:
    name: str
    actors: int
    threads: int
    cpus: float  # reserved from Ray, for each actor
    gpus: float

    def __str__(self) -> str:
        device = f"{self.gpus:.2g} GPU" if self.gpus else f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.name} {self.actors} x {device}"


def size_pools(
    demands: Sequence[Demand], hardware: Hardware, threads: int | None = None, gpus_per_actor: float | None = None
) -> list[Pool]:
    if gpus_per_actor and not hardware.gpus:
        raise Refused(f"Each actor is to have {gpus_per_actor:g} GPU, but the job has 0 GPUs.")
    on_gpu = [bool(hardware.gpus) and demand.wants_gpu for demand in demands]
    threads = threads or min(MOST_THREADS, min(hardware.node_cpus))
    counts = _counts(demands, on_gpu, hardware, threads, gpus_per_actor)
    while shortage := _shortage(demands, on_gpu, counts, hardware, threads, gpus_per_actor):
        spare = [index for index, demand in enumerate(demands) if counts[index] > 1 and not demand.actors]
        if not spare:
            raise Refused(shortage)
        counts[min(spare, key=lambda index: demands[index].cost / (counts[index] - 1))] -= 1

    gpu_actors = sum(count for count, gpu in zip(counts, on_gpu, strict=True) if gpu)
    gpus = gpus_per_actor or (_round_down(1 / math.ceil(gpu_actors / hardware.gpus)) if gpu_actors else 0)
    cpus = _reservation(hardware.node_cpus, sum(counts), threads)
    return [
        Pool(demand.name, count, threads, cpus, gpus * gpu)
        for demand, count, gpu in zip(demands, counts, on_gpu, strict=True)
    ]


def _counts(
    demands: Sequence[Demand], on_gpu: list[bool], hardware: Hardware, threads: int, gpus_per_actor: float | None
) -> list[int]:
    total = sum(demand.cost for demand in demands) or 1.0
    counts = []
    for demand, gpu in zip(demands, on_gpu, strict=True):
        cores = hardware.cpus * min(1, HEADROOM * demand.cost / total)
        counts.append(demand.actors or (1 if gpu else max(1, math.ceil(cores / threads))))
    # Each place on a GPU goes to the pool that is furthest behind.
    sharing = [demand for demand, gpu in zip(demands, on_gpu, strict=True) if gpu]
    places = hardware.gpus * (int(1 / gpus_per_actor) if gpus_per_actor else _places_on_a_gpu(sharing, hardware))
    growing = [index for index, demand in enumerate(demands) if on_gpu[index] and not demand.actors]
    for _ in range(places - sum(count for count, gpu in zip(counts, on_gpu, strict=True) if gpu)):
        if growing:
            counts[max(growing, key=lambda index: demands[index].cost / counts[index])] += 1
    return counts


def _places_on_a_gpu(demands: Sequence[Demand], hardware: Hardware) -> int:
    """One for each pool; more if all their models are small, and there is room."""
    if not demands:
        return 0
    on_the_host = min(hardware.cpus / SPARE_CPUS, (hardware.memory or math.inf) / SPARE_MEMORY) / hardware.gpus
    on_the_gpu = (hardware.gpu_memory or SMALL_GPU) / (max(demand.memory for demand in demands) + GPU_WORKSPACE)
    return max(len(demands), int(min(on_the_host, on_the_gpu, *(demand.to_fill_a_gpu for demand in demands))))


def _shortage(
    demands: Sequence[Demand],
    on_gpu: list[bool],
    counts: list[int],
    hardware: Hardware,
    threads: int,
    gpus_per_actor: float | None,
) -> str | None:
    """Why these pools do not fit this machine, if they do not."""
    if hardware.memory is None:
        return None
    actors = [(demand, gpu) for demand, gpu, count in zip(demands, on_gpu, counts, strict=True) for _ in range(count)]
    plan = " + ".join(f"{count} {demand.name}" for demand, count in zip(demands, counts, strict=True))
    if threads > hardware.cpus:
        return f"An actor cannot have {threads} threads: the job has {hardware.cpus} CPU(s)."
    for demand, gpu in zip(demands, on_gpu, strict=True):
        if not gpu and (demand.actors or 0) > hardware.cpus:
            return f"{demand.actors} {demand.name} actors need a CPU each, but the job has {hardware.cpus}."
    memory = sum(PROCESS_MEMORY + (0 if gpu else demand.memory) for demand, gpu in actors)
    if memory > hardware.memory:
        return f"The actors ({plan}) need {memory / 1e9:.1f} GB of memory, but {hardware.memory / 1e9:.1f} GB is free."

    sizes = sorted((demand.memory + GPU_WORKSPACE for demand, gpu in actors if gpu), reverse=True)
    if not sizes:
        return None
    sharing = math.ceil(len(sizes) / hardware.gpus)
    if gpus_per_actor and sharing > int(1 / gpus_per_actor):
        return f"The actors ({plan}) need {len(sizes) * gpus_per_actor:g} GPUs, but the job has {hardware.gpus}."
    if hardware.gpu_memory and (fullest := sum(sizes[:sharing])) > hardware.gpu_memory:
        return (
            f"The actors ({plan}) need {fullest / 1e9:.1f} GB on one GPU, which has {hardware.gpu_memory / 1e9:.1f} GB."
        )
    return None


def _reservation(node_cpus: tuple[int, ...], actors: int, threads: int) -> float:
    """The most CPU that Ray can set aside for every actor and still place them all."""
    parts = 1
    while sum(cpus * parts // threads for cpus in node_cpus) < actors:
        parts += 1
    return _round_down(threads / parts)


def _round_down(amount: float) -> float:
    return math.floor(amount * 1000) / 1000

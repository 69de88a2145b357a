"""What a job has to run on."""

from dataclasses import dataclass, replace

from rayutils.errors import Refused


@dataclass(frozen=True)
class Hardware:
    node_cpus: tuple[int, ...]
    gpus: int
    memory: float | None = None  # bytes free; None on a cluster, which may grow and so refuses nothing
    gpu_memory: float | None = None  # bytes of the smallest GPU

    @property
    def cpus(self) -> int:
        return sum(self.node_cpus)

    @classmethod
    def of_this_machine(cls, gpu_memories: list[int]) -> "Hardware":
        """Within the limits of a container and of the process's CPU affinity. Starts no Ray."""
        import psutil
        from ray._common.utils import get_system_memory
        from ray._private.utils import get_num_cpus

        cpus = get_num_cpus(override_docker_cpu_warning=True)
        if hasattr(psutil.Process, "cpu_affinity"):
            cpus = min(cpus, len(psutil.Process().cpu_affinity()))
        memory = min(get_system_memory(), psutil.virtual_memory().available)
        return cls((max(int(cpus), 1),), len(gpu_memories), memory, min(gpu_memories, default=None))

    @classmethod
    def of_the_cluster(cls) -> "Hardware":
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = tuple(int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1)
        return cls(tuple(sorted(cpus)) or (1,), int(sum(node.get("GPU", 0) for node in nodes)))

    def limited_to(self, cpus: int | None, gpus: int | None) -> "Hardware":
        """The part that the user asked for. A cluster may not have it yet; one GPU is then waited for."""
        for asked, present, kind in ((cpus, self.cpus, "CPU"), (gpus, self.gpus, "GPU")):
            if self.memory is not None and (asked or 0) > present:
                raise Refused(f"The job asks for {asked} {kind}(s), but this machine has {present}.")
        node_cpus = self.node_cpus
        if cpus and cpus < self.cpus:
            size = min(max(node_cpus), cpus)
            node_cpus = (size,) * (cpus // size) + (cpus % size,) * bool(cpus % size)
        return replace(self, node_cpus=node_cpus, gpus=self.gpus if gpus is None else min(gpus, max(self.gpus, 1)))

"""A Ray cluster of several nodes on loopback, with a token and the Jobs API. It lives in a process of its own.

That process takes `add`, or `kill NODE`, on each line of its input, and answers with a line.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from rayutils import janitor
from rayutils.session import PRIVATE, QUIET


class Cluster:
    def __init__(self, process, environment):
        self.process, self.environment = process, environment
        self.seen = set()
        self.address, self.dashboard = self._answer().split()

    def add_node(self):
        return self._ask("add")

    def kill_node(self, node):
        self._ask(f"kill {node}")

    def actors(self):
        """The pool actors that are alive, each with its node."""
        found = {}
        for process in self.process.children(recursive=True):
            try:
                if " ".join(process.cmdline()).startswith("ray::MapWorker"):
                    found[process] = process.ppid()
            except psutil.Error:
                continue
        return found

    def _ask(self, line):
        self.seen |= {*self.process.children(recursive=True)}
        print(line, file=self.process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        return next(line for line in self.process.stdout if line.startswith("> "))[2:].strip()


@contextmanager
def running():
    """A head with one CPU. Clients need the cluster's `environment`."""
    with tempfile.TemporaryDirectory(prefix="cs-", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # without it Ray asks cloud metadata services
        environment = os.environ | QUIET | PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(16)}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        environment["HOME"] = environment["RAY_TMPDIR"] = home
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = psutil.Popen([sys.executable, "-P", __file__], env=environment, cwd=home, **pipes)
        cluster = None
        try:
            yield (cluster := Cluster(process, environment))
        finally:
            janitor.end_all([process, *process.children(recursive=True), *(cluster.seen if cluster else ())])


def _serve():
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 200 << 20, "dashboard_agent_listen_port": 0}
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000, "health_check_failure_threshold": 4}
    head = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": 0}
    cluster, nodes = Cluster(initialize_head=True, head_node_args=node | head | {"_system_config": quick}), []
    print(">", cluster.address, f"http://{cluster.head_node.webui_url}", flush=True)
    for line in sys.stdin:
        if line.startswith("add"):
            nodes.append(cluster.add_node(**node))
        else:
            cluster.remove_node(nodes[int(line.split()[1])], allow_graceful=False)
        print(">", len(nodes) - 1, flush=True)


if __name__ == "__main__":
    _serve()

"""Joins a Ray cluster, or starts a private Ray that stays on loopback, contacts nothing and leaves nothing behind."""

import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil

from rayutils import janitor
from rayutils.errors import Refused

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_DATA_LOG_LEVEL": "CRITICAL",
    "RAY_SCHEDULER_EVENTS": "0",
    "RAY_DATA_CLUSTER_AUTOSCALER": "V2",  # the one that asks for nodes while those present are full
}
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: bind to loopback, and seek no routable address
    "RAY_AUTH_MODE": "token",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "disabled",
    "RAY_worker_niceness": "0",  # at Ray's default, any other busy process starves the workers
    "RAY_enable_worker_prestart": "0",  # prestarted workers lack our runtime environment, and would only idle
}
_SOCKET_PATH_ROOM = 35  # what Ray's socket names leave of the 103 bytes that macOS allows in such a path
_OBJECT_STORE_BYTES = 1 << 30  # only a few units are ever in flight
_DATA_THREADS = ("StreamingExecutor", "iter_threaded", "ray-data")
_DATA_THREAD_SECONDS = 20


def joins_a_cluster(address: str | None) -> bool:
    """Whether `session` would use a Ray that it does not own."""
    ray = sys.modules.get("ray")
    return (address or os.environ.get("RAY_ADDRESS", "local")) != "local" or bool(ray and ray.is_initialized())


@contextmanager
def session(
    address: str | None, cpus: int, gpus: int, worker_environment: Mapping[str, str] | None = None
) -> Iterator[None]:
    """A connection to Ray. One that the caller has already made is used, and left open.

    The resources and the environment are those of a private Ray.
    """
    with ExitStack() as stack:
        stack.enter_context(environment(QUIET))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"ray(\.|$)")
        import ray
        import ray.data

        stack.enter_context(silenced("ray", "ray.data"))
        if not ray.is_initialized():
            # Notices of dead workers, which are restarted, bypass logging.
            stack.enter_context(patch.object(ray._private.worker, "print_to_stdstream", lambda *_, **__: None))
            if on_main_thread := threading.current_thread() is threading.main_thread():
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            if joins_a_cluster(address):
                stack.enter_context(_joined(ray, address or os.environ["RAY_ADDRESS"]))
            else:
                stack.enter_context(_embedded(ray, cpus, gpus, worker_environment or {}))
            if on_main_thread:  # Ray's own handler does the same, after printing a native stack trace
                signal.signal(signal.SIGTERM, lambda number, _: sys.exit(number))
        yield


@contextmanager
def _joined(ray: Any, address: str) -> Iterator[None]:
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.port:  # Ray would knock on a closed port for minutes
            socket.create_connection((url.hostname, url.port), timeout=10).close()
        ray.init(address=address, configure_logging=False, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise Refused(f"Could not join the Ray cluster at {address}: {' '.join(str(error).split())}") from error
    try:
        yield
    finally:
        _disconnect(ray)


@contextmanager
def _embedded(ray: Any, cpus: int, gpus: int, worker_environment: Mapping[str, str]) -> Iterator[None]:
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    parent = None if len(tempfile.gettempdir()) + len("/cs-12345678") <= _SOCKET_PATH_ROOM else "/tmp"
    with ExitStack() as stack:
        # Only its owner can enter this folder; those that Ray makes in it are open to all.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="cs-", dir=parent, ignore_cleanup_errors=True))
        stack.enter_context(environment(PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
        # Ray caches the token, and reads the loopback switch on import, which may have been long ago.
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(AuthenticationTokenLoader.instance().reset_cache)
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))

        after_stopping = stack.enter_context(ExitStack())
        stack.callback(_stop, ray, folder)
        # Ray asks cloud metadata services who it is unless it finds this file in HOME. Workers get the real HOME back.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        for_workers = {"HOME": str(Path.home()), **worker_environment}
        with environment({"HOME": folder, "PYTHONUSERBASE": site.getuserbase()}):
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=min(_OBJECT_STORE_BYTES * (1 + gpus), psutil.virtual_memory().available // 4),
                include_dashboard=False,
                configure_logging=False,
                log_to_driver=False,
                runtime_env={"env_vars": for_workers},
                _temp_dir=folder,
            )
        command = [sys.executable, "-P", janitor.__file__, folder, *(str(each.pid) for each in _processes_of(folder))]
        after_stopping.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True))
        yield


def _processes_of(folder: str) -> list[psutil.Process]:
    """Those that this process started for the Ray in this folder, and their descendants."""
    ours = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if folder in " ".join(child.cmdline()):
                ours += [child, *child.children(recursive=True)]
    return ours


def _stop(ray: Any, folder: str) -> None:
    """Ray's own shutdown does not wait for workers and agents, and misses a start that was interrupted."""
    ours = _processes_of(folder)
    try:
        _disconnect(ray)
    finally:
        janitor.end_all(ours)


def _disconnect(ray: Any) -> None:
    try:
        await_data_threads()
    finally:
        ray.shutdown()


def await_data_threads() -> None:
    """Ray Data's threads outlive a stream that is cut short. One that touches Ray in its shutdown ends the process."""
    for thread in threading.enumerate():
        if thread.name.startswith(_DATA_THREADS):
            thread.join(_DATA_THREAD_SECONDS)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def silenced(*loggers: str) -> Iterator[None]:
    """Whatever matters comes back as an exception."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, loggers):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield

"""One run at a time in a folder. A run that crashed blocks nothing."""

import fcntl
import json
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil

from rayutils.errors import Failed, Refused
from rayutils.storage import Location

RENEW_SECONDS = 5
LEASE_SECONDS = 90

Check = Callable[[], None]  # raises if the lock has been lost


def locked(folder: Location) -> AbstractContextManager[Check]:
    return _by_kernel(folder.local) if folder.local else _by_lease(folder)


@contextmanager
def _by_kernel(folder: Path) -> Iterator[Check]:
    created, lock = not folder.exists(), folder / ".lock"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        handle = lock.open("a")
    except OSError as error:
        raise Refused(f"Cannot write to the output folder {folder}: {error.strerror}.") from error
    with handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"Another run is using {folder}.") from None
        try:
            yield lambda: None
        finally:
            if created and list(folder.iterdir()) == [lock]:  # a refused run leaves nothing
                lock.unlink()
                folder.rmdir()


@contextmanager
def _by_lease(folder: Location) -> Iterator[Check]:
    """A store has no locks. Each run writes a lease and then lists them, so of two that race, one sees the other."""
    mine, holder = folder / ".locks" / uuid.uuid4().hex, json.dumps(_this_process()).encode()
    stopped, renewed = threading.Event(), time.monotonic()

    def check() -> None:
        if time.monotonic() - renewed > LEASE_SECONDS - 2 * RENEW_SECONDS:
            raise Failed(f"The lock on {folder} could not be renewed in time, so another run may hold it.")

    def renew() -> None:
        nonlocal renewed
        while not stopped.wait(RENEW_SECONDS):
            with suppress(OSError, Failed):  # a lease that has lapsed is never taken up again
                check()
                started = time.monotonic()
                mine.write_bytes(holder)
                renewed = started

    try:
        mine.write_bytes(holder)
    except OSError as error:
        raise Refused(f"Cannot write to the output folder {folder}: {error}") from error
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        leases = mine.parent.files()
        now = leases.pop(mine).mtime.timestamp()  # by the store's clock
        for lease, info in leases.items():
            with suppress(FileNotFoundError):
                if _is_held(lease, info.mtime_ns, LEASE_SECONDS - (now - info.mtime.timestamp())):
                    raise Refused(f"Another run is using {folder}.")
            lease.delete()
        yield check
    finally:
        stopped.set()
        renewing.join()
        with suppress(OSError):
            mine.delete()


def _is_held(lease: Location, written: int, seconds_left: float) -> bool:
    """A holder on this machine is looked up. Any other is watched, until it renews its lease or that lapses."""
    machine, pid, born = json.loads(lease.read_bytes())
    if machine == _this_process()[0]:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            return abs(process.create_time() - born) < 2 and process.status() != psutil.STATUS_ZOMBIE
        return False
    deadline = time.monotonic() + seconds_left
    while time.monotonic() < deadline:
        time.sleep(1)
        if (now := lease.info().mtime_ns) != written:
            return now is not None
    return False


def _this_process() -> tuple[str, int, float]:
    # Containers may share a host name, but not the start of their first process.
    machine, process = f"{socket.gethostname()} {psutil.Process(1).create_time()}", psutil.Process()
    return machine, process.pid, process.create_time()

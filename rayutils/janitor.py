"""Outlives a driver that is killed outright, to end Ray's agents, which do not notice, and remove its folder.

Run as `janitor.py FOLDER PID...`, with a pipe from the driver as standard input.
"""

import shutil
import sys
import time
from contextlib import suppress

import psutil


def end_all(processes: list[psutil.Process]) -> None:
    """psutil checks that an id has not passed to another process."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5
    for process in processes:
        with suppress(psutil.Error):  # `wait` would also sit out a zombie that is not ours to reap
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


if __name__ == "__main__":
    watched = []
    for pid in sys.argv[2:]:
        with suppress(psutil.Error):
            watched.append(psutil.Process(int(pid)))
    sys.stdin.read()
    end_all(watched)
    shutil.rmtree(sys.argv[1], ignore_errors=True)

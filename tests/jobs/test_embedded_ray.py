"""The command with its own Ray: what it listens on, what it prints, and what a kill or Ctrl-C leaves."""

import ipaddress
import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.corpora import COMMAND, labelled, run, scores, write
from tests.support.waiting import until

ROWS = 30
SCREEN_ROWS = 1000  # more than can be done before a signal comes


def alive(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, processes))


class Job:
    def __init__(self, folder):
        self.corpus, self.out, self.started = folder / "in", folder / "out", []

    def parts(self):
        return list(self.out.glob("scores/part-*-*.parquet"))

    def start(self, *options, rows=ROWS):
        """Returns once some rows are stored, and most are not."""
        write(self.corpus / "a.parquet", labelled(rows))
        self.arguments = ["scan", str(self.corpus), "--output", str(self.out), *options]
        command = [*COMMAND, *self.arguments, "--unit-rows", "1"]
        self.driver = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.started = [self.driver]
        until(lambda: self.parts() or self.driver.poll() is not None)
        self.started += self.driver.children(recursive=True)
        assert 0 < len(self.parts()) < rows

    def check_each_row_once(self):
        table = scores(self.out)
        assert table.id.tolist() == list(range(ROWS))
        assert set(table.status) == {"ok"}


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    for process in alive(job.started):
        process.kill()


def test_a_killed_driver_is_resumed_and_an_unchanged_rerun_loads_nothing(job, scorer):
    job.start("--detectors", "log_prob", "--scorer", scorer)
    job.driver.kill()
    until(lambda: not alive(job.started), seconds=20)
    kept = len(job.parts())
    assert "(incomplete)" in run("report", job.out).stdout

    assert run(*job.arguments).returncode == 0
    job.check_each_row_once()
    assert json.loads((job.out / "summary.json").read_text())["rows_scored"] == ROWS - kept

    rerun = run(*job.arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in rerun.stderr.splitlines()}
    assert "0 scored in this run" in rerun.stdout
    assert imported & {"pyarrow", "ray", "torch", "transformers"} == {"pyarrow"}


def test_killed_actors_are_replaced_without_noise(job, scorer, filler):
    job.start("--detectors", "detectgpt", "--scorer", scorer, "--filler", filler, "--perturbations", "2")
    victims = [process for process in job.started if process.cmdline()[0].startswith(("ray::MapWorker", "ray::Pacer"))]
    assert len(victims) >= 3
    for process in victims:
        process.kill()
    output, errors = job.driver.communicate(timeout=200)
    assert job.driver.returncode == 0, errors
    job.check_each_row_once()
    assert not alive(job.started)
    assert output.split()[:2] == ["detector", "AUROC"]
    assert all("rows" in line or line.startswith(("Estimated", "Pools")) for line in errors.splitlines()), errors


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ray_is_private_and_an_interrupt_leaves_nothing(job, stop):
    job.start("--preset", "screen", rows=SCREEN_ROWS)
    os.kill(job.driver.pid, signal.SIGSTOP)  # so that the job cannot finish while it is looked at
    sockets = [socket for process in alive(job.started) for socket in process.net_connections("inet")]
    hosts = {
        address.ip.removeprefix("::ffff:") for socket in sockets for address in (socket.laddr, socket.raddr) if address
    }
    environment = next(process for process in job.started if process.name() == "gcs_server").environ()
    had_bootstrap_file = Path(environment["HOME"], "ray_bootstrap_config.yaml").exists()
    os.kill(job.driver.pid, signal.SIGCONT)
    job.driver.send_signal(stop)
    _, errors = job.driver.communicate(timeout=60)

    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)
    assert (environment["RAY_AUTH_MODE"], environment["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
    assert had_bootstrap_file, "without it Ray asks cloud metadata services"
    assert job.driver.returncode == 1
    assert errors.splitlines()[-1].startswith("Error: Interrupted")
    assert "Traceback" not in errors and "SIGTERM" not in errors
    assert not alive(job.started)
    assert not Path(environment["HOME"]).exists()

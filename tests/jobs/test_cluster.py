"""`submit` to a real head with a token; nodes that come and go; and the files for Ray's launcher and KubeRay."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.support import cluster as clusters
from tests.support.corpora import mixture, run, scores, write
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
# The command, with actors that dawdle while a file exists.
DAWDLING = """
import os, sys, time
from jobs import cli, execution

def load_all(stages, load=execution.load_all, sign=sys.argv.pop()):
    transform = load(stages)
    return lambda table: time.sleep(3 * os.path.exists(sign)) or transform(table)

execution.load_all = load_all
cli.main()
"""


@pytest.fixture(scope="module")
def cluster():
    with clusters.running() as cluster:
        yield cluster


def test_a_job_is_submitted_with_its_config_and_gives_its_own_exit_code(cluster, tmp_path):
    def submit(*arguments, **changes):
        environment = {name: value for name, value in (cluster.environment | changes).items() if value}
        return run("submit", "--address", cluster.dashboard, *arguments, env=environment, cwd=tmp_path)

    write(tmp_path / "in put/a.parquet", mixture(0, 60, seed=0))
    (tmp_path / "job.yaml").write_text("preset: screen\nfpr: 0.5\nmax-share: 0\n")
    job = ["--", "audit", tmp_path / "in put", "--output", tmp_path / "out", "--config", "job.yaml"]
    listening = [each for process in cluster.process.children(True) for each in process.net_connections("inet")]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in listening} <= {"127.0.0.1", "::1"}
    for token in (None, "wrong"):
        refused = submit(*job, RAY_AUTH_TOKEN=token)
        assert (refused.returncode, "token" in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)
    unseen = submit("--", "report", tmp_path / "nowhere")
    assert (unseen.returncode, "The cluster cannot see" in unseen.stderr) == (2, True), unseen.stderr

    id = submit("--detach", *job, CURVESCAN_API_KEY="not-for-the-cluster").stdout.strip()
    followed = submit("--follow", id)
    assert (followed.returncode, "ALERT" in followed.stdout) == (3, True), followed.stdout + followed.stderr
    assert len(scores(tmp_path / "out")) == 60
    assert submit("--status", id).stdout.strip() == "FAILED, exit code 3"
    assert "had already ended" in submit("--stop", id).stdout
    logs = Path(cluster.environment["HOME"]).rglob("*.log")
    assert not any(b"not-for-the-cluster" in path.read_bytes() for path in logs)


def test_pools_grow_onto_a_new_node_and_outlive_it(cluster, tmp_path):
    rows, out, slowly = 150, tmp_path / "out", tmp_path / "slowly"
    slowly.touch()
    write(tmp_path / "a.parquet", mixture(rows, 0, seed=0))
    options = ["--preset", "screen", "--unit-rows", "1", "--address", cluster.address]
    command = [sys.executable, "-c", DAWDLING, "scan", tmp_path / "a.parquet", "-o", out, *options, slowly]
    driver = psutil.Popen(command, env=cluster.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        until(lambda: list(out.glob("scores/part-*-*")))
        node = cluster.add_node()
        until(lambda: len({*cluster.actors().values()}) == 2, seconds=60)
        for actor in cluster.actors():  # each has loaded, and is handed work
            until(lambda: "submit" in " ".join(actor.cmdline()), seconds=60)  # noqa: B023
        cluster.kill_node(node)
        slowly.unlink()
        _, errors = driver.communicate(timeout=200)
    finally:
        driver.poll() is None and driver.kill()
    assert driver.returncode == 0, errors
    assert scores(out).source_row.tolist() == list(range(rows))
    assert [line for line in errors.splitlines() if line.startswith("Pools")] == [
        f"Pools: screen {count} x 1 thread" for count in (1, 2, 1)
    ]
    assert json.loads((out / "summary.json").read_text())["rows_scored"] == rows


def test_the_launcher_file_is_valid_pinned_and_closed():
    text = (ROOT / "cluster.yaml").read_text()
    config = prepare_config(yaml.safe_load(text))
    validate_config(config)
    head, worker = (config["available_node_types"][name] for name in (config["head_node_type"], "gpu"))
    assert (head["resources"]["GPU"], worker["resources"]["GPU"], worker["max_workers"] > worker["min_workers"]) == (
        0,
        1,
        True,
    )
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in " ".join(config["head_start_ray_commands"])
    assert all(
        node["node_config"]["SecurityGroupIds"] and node["node_config"]["IamInstanceProfile"] for node in (head, worker)
    )
    assert "0.0.0.0" not in json.dumps(config) and "nightly" not in json.dumps(config["setup_commands"])
    assert f"ray=={ray.__version__}" in (ROOT / "constraints.txt").read_text()
    job = yaml.safe_load((ROOT / "docs/examples/rayjob.yaml").read_text())
    assert job["spec"]["rayClusterSpec"]["rayVersion"] == ray.__version__

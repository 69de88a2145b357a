"""Input, output and audit state in an S3 store that fails now and then."""

import io
import json
import os
import subprocess

import boto3
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest

from jobs import InputError, audit, filter_corpus, scan
from rayutils import locks
from rayutils.errors import Refused
from rayutils.files import list_inputs
from rayutils.storage import Location
from tests.support.corpora import COMMAND, mixture
from tests.support.store import serving
from tests.support.waiting import until

BUCKET = Location.of("s3://corpus")


@pytest.fixture(scope="module")
def store():
    with serving() as store, pytest.MonkeyPatch.context() as patch:
        for name, value in store.environment.items():
            patch.setenv(name, value)
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="corpus")
        yield store


def stored(folder):
    return pq.read_table((folder / "scores").path, filesystem=folder.filesystem).to_pandas()


def test_scan_kill_resume_audit_and_filter_through_503s(store):
    source, out, options = BUCKET / "in", BUCKET / "out", {"preset": "screen", "cpus": 1}
    (source / "day=1/a.parquet").write_bytes(pd.DataFrame(mixture(120, 0, seed=0)).to_parquet())
    store.failing = 0.1
    command = [*COMMAND, "scan", source.uri, "-o", out.uri, "--preset", "screen", "--unit-rows", "2", "--cpus", "1"]
    driver = psutil.Popen(command, stderr=subprocess.DEVNULL)
    try:
        until(lambda: len((out / "scores").files()) > 3)
        with pytest.raises(InputError, match="Another run is using"):
            scan(source.uri, out.uri, **options)
    finally:
        driver.kill()
        driver.wait()
    done = len(stored(out))
    lines = pd.DataFrame(mixture(30, 0, seed=1)).to_json(orient="records", lines=True)
    (source / "b.jsonl").write_bytes(lines.encode())

    summary = audit(source.uri, out.uri, **options)
    assert 0 < done < 120 and summary["rows_scored"] == 150 - done
    assert stored(out).id.is_unique and len(stored(out)) == 150
    kept = filter_corpus(out.uri, (BUCKET / "clean").uri, only_flagged=False)["written"]
    copies = [
        pd.read_parquet(io.BytesIO((BUCKET / "clean/day=1/a.parquet").read_bytes())),
        (BUCKET / "clean/b.jsonl").read_bytes().splitlines(),
    ]
    assert sum(map(len, copies)) == kept == 150 - summary["machine_share"]["flagged"]

    (source / "b.jsonl").delete()
    assert audit(source.uri, out.uri, **options)["rows"] == len(stored(out)) == 120
    assert len(json.loads((out / "history.json").read_bytes())["runs"]) == 2
    assert store.failed > 20
    store.failing = 0
    assert not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in each.read_bytes() for each in out.files(True))


def test_patterns_and_a_store_that_stays_down(store, monkeypatch):
    for name in ("x/a.jsonl", "x/deep/b.jsonl", "x/_logs/c.jsonl", "y.jsonl"):
        (BUCKET / "set" / name).write_bytes(b'{"text": "a"}\n')
    for pattern, names in [("set/x", "ab"), ("set/*.jsonl", "y"), ("set/**/[by].jsonl", "by"), ("set/y.jsonl", "y")]:
        assert "".join(file.format.location.name[0] for file in list_inputs([f"{BUCKET}/{pattern}"]).files) == names
    monkeypatch.setattr(store, "failing", 1)
    with pytest.raises(Refused, match="cannot be listed"):
        list_inputs([f"{BUCKET}/set"])


def test_a_lease_of_another_machine_holds_while_it_is_renewed(store, monkeypatch):
    folder = BUCKET / "leased"
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.3)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3)
    monkeypatch.setattr(locks, "_this_process", lambda: ("elsewhere", 1, 0.0))
    with locks.locked(folder):
        monkeypatch.setattr(locks, "_this_process", lambda: ("here", 1, 0.0))
        with pytest.raises(Refused, match="Another run"), locks.locked(folder):
            pass
    (folder / ".locks/crashed").write_bytes(b'["elsewhere", 1, 0]')
    with locks.locked(folder):
        assert not (folder / ".locks/crashed").exists()

"""Exit codes, messages and configuration."""

import json
import re
import socket
import subprocess
import sys

import pytest

from rayutils.session import session
from tests.support import models
from tests.support.corpora import labelled, run, scores, write
from tests.support.models import TEXTS
from tests.support.server import KEY, MODEL


def test_help_imports_no_heavy_library():
    heavy = ["numpy", "pandas", "pyarrow", "ray", "sklearn", "torch", "transformers"]
    program = f"import sys; sys.modules.update(dict.fromkeys({heavy})); from jobs.cli import main; main()"
    assert (
        "--perturbations"
        in subprocess.run([sys.executable, "-c", program, "scan", "--help"], capture_output=True, text=True).stdout
    )


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("scan nowhere -o out", "The input nowhere does not exist"),
        ("scan in", "--output is required"),
        ("scan -o out", "No input is given"),
        ("scan in -o in/a.parquet", "Cannot write to the output folder"),
        ("scan in -o out --text-column [bold]x", "column '[bold]x'"),
        ("scan in -o out --scorer ./no/such/model", "'./no/such/model' is not a folder"),
        ("scan in -o out --scorer SCORER --gpus 64", "asks for 64 GPU(s), but this machine has"),
        ("scan in -o out --scorer SCORER --gpus 0 --scorer-actors 999", "999 scorer actors"),
        ("scan in -o out --config missing.yaml", "could not be read"),
        ("scan gs://bucket/in -o out", "gs:// is not supported"),
        ("scan s3://key:secret@bucket/in -o out", "takes no keys"),
        ("scan in -o out --encoding klingon", "--encoding klingon is unknown"),
        ("audit in -o out --scorer SCORER", "An audit needs verdicts"),
        ("calibrate in -o out", "at least 299 human texts, and the input has 8 rows"),
        ("filter in -o out", "not the output folder of a scan"),
        ("submit --address http://127.0.0.1:1 -- scan in -o /out", "in is a path on this machine"),
        ("report in", "not the output folder of a scan"),
        ("score missing.txt", "Cannot read missing.txt"),
        ("score in/a.parquet", "Name its encoding"),
        ("generate in -o in/a.parquet", "exists"),
        ("generate in -o in/a.parquet --overwrite", "is an input"),
        ("generate in -o out --min-words 999", "No input row is a human text"),
        ("experiment tables in -o out", "Unknown experiment 'tables'"),
    ],
)
def test_bad_input_gets_one_line_and_code_2(curvescan, tmp_path, scorer, arguments, message):
    code, output, errors = curvescan(*arguments.replace("SCORER", scorer).split())
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not (tmp_path / "out").exists()


def test_a_dry_run_reads_its_config_forecasts_and_writes_nothing(curvescan, tmp_path, scorer, filler):
    config = f"inputs: [in]\noutput: out\nscorer: {scorer}\nfiller: {filler}\n"
    config += "preset: paper\nperturbations: 0\ndry-run: true\n"
    (tmp_path / "job.yaml").write_text(config)
    code, output, errors = curvescan("scan", "--config", "job.yaml", "--perturbations", "2")
    assert code == 0
    assert "Estimated cost" in errors
    assert all(part in output for part in ("filler", "scorer", "for 8 rows", "timed on 8 rows"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options, actors", [([], 1), (["--scorer-actors", "2"], 2)])
def test_an_endpoint_has_a_pool_of_its_own(curvescan, server, classifier, options, actors):
    remote = ["--endpoint", server.url, "--scorer", MODEL, "--detectors", "log_prob,classifier"]
    _, output, _ = curvescan("scan", "in", "-o", "out", *remote, "--classifier", classifier, "--dry-run", *options)
    assert re.search(rf"endpoint\W+{actors}\b.*\n.*scorer", output), output


@pytest.mark.parametrize(
    "line, message", [("sede: 1", "unknown key 'sede'"), ("seed: many", "seed: Input should be a valid integer")]
)
def test_a_wrong_config_key_is_named(curvescan, tmp_path, line, message):
    (tmp_path / "job.yaml").write_text(line)
    code, _, errors = curvescan("scan", "in", "-o", "out", "--config", "job.yaml")
    assert (code, message in errors) == (2, True)


def test_score_reads_a_file_or_a_pasted_text_alike(curvescan, tmp_path, scorer):
    (tmp_path / "windows.txt").write_bytes(TEXTS[4].replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n")
    options = ["--scorer", scorer, "--precision", "float32"]
    _, output, _ = curvescan("score", "windows.txt", "--text", TEXTS[4], "--json", *options)
    piped = run("score", "--json", *options, input=TEXTS[4]).stdout
    values = [json.loads(line)["score_fast_detectgpt"] for line in (output + piped).splitlines()]
    assert values == pytest.approx([models.plain_scores(scorer, TEXTS[4])["fast_detectgpt"]] * 3, abs=1e-3)
    assert f"{values[0]:.3f}" in curvescan("score", "windows.txt", *options)[1]


def test_an_unreadable_file_gives_code_1_and_nothing_leaks_or_takes_over_the_terminal(tmp_path, server):
    write(tmp_path / "in/a.parquet", labelled(4) | {"site": ["[/red]\x1b[2J"] * 4})
    (tmp_path / "in/broken.parquet").touch()
    options = ["--endpoint", server.url, "--scorer", MODEL, "--detectors", "log_prob", "--group-by", "site"]
    result = run("scan", tmp_path / "in", "-o", tmp_path / "out", *options)
    assert result.returncode == 1
    assert "broken.parquet" in result.stderr.splitlines()[-1]
    assert scores(tmp_path / "out").status.tolist() == ["ok"] * 4
    assert "[/red]\\x1b[2J" in result.stdout
    assert KEY not in result.stdout + result.stderr
    assert not any(KEY.encode() in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


@pytest.mark.hub
def test_the_demo_tells_gpt2_from_pythons_documentation(curvescan, tmp_path, monkeypatch):
    monkeypatch.setattr("jobs.demo.PERTURBATIONS", 2)
    with session(None, cpus=2, gpus=0):  # one Ray for both its jobs
        code, _, errors = curvescan("demo", output=tmp_path, pairs=2)
    assert code == 0, errors
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["status"] == {"ok": 4}
    assert list(summary["throughput"]["pool_busy_seconds"]) == ["filler", "scorer"]
    assert {"discrepancy", "feature_sequence", "verdict"} <= {*scores(tmp_path)}
    assert summary["metrics"]["fast_detectgpt"]["auroc"] > 0.9


def test_a_cluster_that_is_not_there_is_refused(curvescan, scorer):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        code, _, errors = curvescan("scan", "in", "-o", "out", "--scorer", scorer, "--address", address)
    assert code == 2
    assert f"Could not join the Ray cluster at {address}" in errors

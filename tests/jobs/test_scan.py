"""`scan` through the Python API, on a real Ray."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from detectors import Scanner
from jobs import IncompleteScan, InputError, JobConfig, report, scan, scanning
from jobs.output import OutputFolder
from jobs.reporter import Reporter
from jobs.throughput import Meter
from tests.support.corpora import labelled, scores, write
from tests.support.models import TEXTS

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_the_job_gives_what_the_scanner_gives(tmp_path, scorer, other_scorer, filler, classifier):
    corpus = labelled(12)
    corpus["text"][3:6] = [None, "Too short", " ".join(TEXTS)]
    corpus["label"][7] = None
    write(tmp_path / "in/a.parquet", corpus)
    models = {"scorer": scorer, "reference": other_scorer, "filler": filler, "classifier": classifier}
    options = {"detectors": "detectgpt,log_prob,binoculars,classifier", "precision": "float32", **models}
    summary = scan(JobConfig(inputs=tmp_path / "in", output=tmp_path / "out", group_by="site", **options))

    written, expected = scores(tmp_path / "out"), Scanner(**options).score(corpus["text"]).to_pandas()
    assert list(written) == [
        "id",
        "source_file",
        "source_row",
        "label",
        "site",
        *expected,
        "n_chars",
        "n_words",
        "detected_language",
    ]
    pd.testing.assert_frame_equal(written[list(expected)], expected, atol=1e-3)
    assert summary == json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["rows"], summary["rows_scored"], summary["complete"]) == (12, 12, True)
    assert summary["status"] == {"ok": 10, "null_text": 1, "too_short_to_mask": 1}
    assert list(summary["throughput"]["pool_busy_seconds"]) == [
        "filler",
        "scorer",
        "filler (round 2)",
        "scorer (round 2)",
    ]
    for metrics, rows in [
        (summary["metrics"], written),
        (summary["groups"]["site"]["a"]["metrics"], written[written.site == "a"]),
    ]:
        for detector in ("detectgpt", "log_prob"):
            known = rows.dropna(subset=["label", f"score_{detector}"])
            assert metrics[detector]["auroc"] == pytest.approx(
                roc_auc_score(known.label == "machine", known[f"score_{detector}"])
            )
    assert sum(each["rows"] for each in summary["by_length"].values()) == 10
    assert report(tmp_path / "out") == summary | {"rows_scored": 0}


def test_files_as_users_have_them(tmp_path, scorer):
    folder, text = tmp_path / "in", TEXTS[0]
    write(folder / "a.parquet", {"id": [1, 1, None], "text": [text] * 3, "label": [1, 0, None], "n": [2**60, None, 3]})
    write(folder / "b.pq", {"ID": ["x"], "Text": pa.array([text]).dictionary_encode(), "LABEL": [True], "extra": [[1]]})
    write(folder / "c.parquet", {"text": pa.array([text.encode(), b"\xff"], pa.binary()), "label": [0.0, float("nan")]})
    write(
        folder / "day=07/d.parquet",
        {"id": [4], "text": pa.array([text], pa.large_string()), "n": pa.array([5], pa.int8())},
    )
    write(folder / "e-no-rows.parquet", {"other": pa.array([], pa.int8())})
    write(folder / "f-no-text.parquet", {"body": [text]})
    (folder / "g-no-bytes.parquet").touch()
    damaged = write(folder / "h-damaged.parquet", {"text": TEXTS})
    damaged.write_bytes(b"PAR1" + b"\xff" * 300 + damaged.read_bytes()[304:])

    with pytest.raises(IncompleteScan, match=r"3 file\(s\) could not be read") as raised:
        scan(folder, folder / "out", detectors="log_prob", scorer=scorer, machine_label=0, keep="n,day,extra")
    summary = raised.value.summary
    assert sorted(path.rpartition("/")[2][0] for path in summary["failed_files"]) == ["f", "g", "h"]
    assert not summary["complete"]
    table = (
        pq.read_table(folder / "out/scores")
        .sort_by([("source_file", "ascending"), ("source_row", "ascending")])
        .to_pydict()
    )
    assert table["id"] == ["1", "1", None, "x", f"{folder}/c.parquet:0", f"{folder}/c.parquet:1", "4"]
    assert table["label"] == ["human", "machine", None, "human", "machine", None, None]
    assert table["n"] == [2**60, None, 3, None, None, None, 5]
    assert (table["day"][-2:], table["extra"][3]) == ([None, "07"], [1])
    assert table["status"] == ["ok"] * 5 + ["invalid_utf8", "ok"]
    assert len({round(score, 2) for score in table["score_log_prob"] if score}) == 1


@pytest.mark.usefixtures("without_actors")
def test_a_used_folder(tmp_path, scorer, other_scorer):
    corpus, out, model = tmp_path / "in", tmp_path / "out", shutil.copytree(scorer, tmp_path / "model")
    first, second = write(corpus / "a.parquet", labelled(6)), write(corpus / "b.parquet", labelled(4, 6))
    config = JobConfig(inputs=corpus, output=out, detectors="log_prob", scorer=model)
    scan(config)
    before = scores(out)

    for changes, message in [
        ({"seed": 1}, "made with --seed 0, not 1"),
        ({"detectors": "rank"}, "--detectors log_prob, not rank"),
        ({"keep": "site"}, r"--keep \(none\), not site"),
        ({"inputs": first}, "b.parquet, which is not among the inputs"),
        ({"inputs": tmp_path / "unmounted"}, "does not exist"),
        ({"inputs": out / "scores", "overwrite": True}, "cannot be an input"),
        ({"inputs": out}, "both an input and the output"),
        ({"overwrite": True, "scorer": tmp_path}, "no config.json"),
    ]:
        with pytest.raises(InputError, match=message):
            scan(replace(config, **changes))
    with OutputFolder(out).locked(), pytest.raises(InputError, match="Another run is using"):
        scan(config)
    assert scan(config, threads=1, unit_rows=1, batch_tokens=99)["rows_scored"] == 0
    second.rename(tmp_path / "away")
    assert scan(config)["rows"] == 6
    (tmp_path / "away").rename(second)
    assert scan(config)["rows_scored"] == 0
    pd.testing.assert_frame_equal(scores(out), before)

    write(second, labelled(2, 20))
    write(corpus / "c.parquet", {"id": ["new"], "text": [TEXTS[0]]})
    assert scan(config)["rows_scored"] == 3
    assert scores(out).id.tolist() == ["0", "1", "2", "3", "4", "5", "20", "21", "new"]

    shutil.copytree(other_scorer, model, dirs_exist_ok=True)
    with pytest.raises(InputError, match="has changed since"):
        scan(config)
    assert scan(config, overwrite=True)["rows_scored"] == len(scores(out)) == 9

    state = json.loads((out / "state.json").read_text())
    (out / "state.json").write_text(json.dumps(state | {"format_version": 99}))
    with pytest.raises(InputError, match="newer curvescan"):
        scan(config)


def test_a_corpus_without_rows_gives_a_readable_output(tmp_path, scorer):
    write(tmp_path / "a.parquet", pa.table(labelled(1))[:0])
    summary = scan(tmp_path / "a.parquet", tmp_path / "out", scorer=scorer)
    assert (summary["rows"], summary["complete"], summary["metrics"]["rank"]["auroc"]) == (0, True, None)
    assert "score_rank" in scores(tmp_path / "out")


def test_a_long_job_measures_its_pools_before_sizing_them(tmp_path, scorer, filler, monkeypatch):
    def count(meter, rows, parcel, real=Meter.count):  # by a clock on which the filler is slow, whatever the machine
        assert all(seconds > 0 for seconds in parcel.seconds)
        real(meter, rows, replace(parcel, seconds=[100.0, 1.0]))

    monkeypatch.setattr(Meter, "count", count)
    monkeypatch.setattr(scanning, "TRIAL_ABOVE_SECONDS", 0)
    reporter, notes = Reporter(), []
    reporter.note = notes.append
    write(tmp_path / "a.parquet", labelled(12))
    options = {"detectors": "detectgpt", "scorer": scorer, "filler": filler, "perturbations": 2, "threads": 1}
    scan(tmp_path / "a.parquet", tmp_path / "out", reporter=reporter, **options)
    trial, rest = (note for note in notes if note.startswith("Pools"))
    assert trial == "Pools: filler 1 x 1 thread, scorer 1 x 1 thread"
    assert rest == "Pools: filler 2 x 1 thread, scorer 1 x 1 thread"
    assert scores(tmp_path / "out").id.tolist() == list(range(12))


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({}, {"text_column": "body"}, "No input file has a column 'body'.* has: id, text, label, site"),
        ({}, {"id_column": "key"}, "column 'key'"),
        ({}, {"label_column": "y"}, "column 'y'"),
        ({}, {"group_by": "domain"}, "column 'domain'"),
        ({"text": [1, 2]}, {}, "holds int64, not text"),
        ({"label": [0, 1]}, {}, "holds 0, 1. Say which of them mean machine with --machine-label"),
        ({"label": [0, 1]}, {"machine_label": "yes"}, "leaves 0, 1 to mean human"),
        ({"label": ["machine", "gpt4"]}, {}, "--machine-label"),
        ({"label": ["ai", "ai"]}, {"machine_label": "a1"}, "leaves ai to mean human"),
        ({"tags": [["a"], ["b"]]}, {"group_by": "tags"}, "not plain values"),
        ({"status": ["a", "b"]}, {"keep": "status"}, "cannot be kept"),
    ],
)
def test_wrong_columns_are_refused_and_nothing_is_written(tmp_path, scorer, columns, options, message):
    with pytest.raises(InputError, match=message):
        scan(write(tmp_path / "a.parquet", labelled(2) | columns), tmp_path / "out", scorer=scorer, **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_someone_elses_results_is_left_alone(tmp_path, scorer):
    theirs = write(tmp_path / "out/scores/theirs.parquet", labelled(1))
    with pytest.raises(InputError, match="without curvescan's state"):
        scan(write(tmp_path / "a.parquet", labelled(2)), tmp_path / "out", scorer=scorer, overwrite=True)
    assert theirs.exists()

"""From a fit and a calibration to verdicts, shares, audits, the page and a filtered corpus."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from detectors.plan import plan
from detectors.stages.base import Stage
from jobs import InputError, audit, calibrate, filter_corpus, report, scan, scanning, score_dataset
from tests.support.corpora import mixture, scores, words_of, write
from tests.support.models import TEXTS

HOSTILE = "<script>document.title = 'taken'</script><img src=x>"
FRENCH = "Le port restera ferm\u00e9 jusqu'\u00e0 lundi, car les pi\u00e8ces ne sont pas encore arriv\u00e9es. " * 6


@pytest.fixture(scope="module")
def scanned(judged, tmp_path_factory):
    """A corpus of 300 human and 100 machine texts in three formats, and four special ones."""
    folder, random = tmp_path_factory.mktemp("scanned"), np.random.default_rng(0)
    rows = pd.DataFrame(mixture(300, 100, seed=0)).sample(frac=1, random_state=0)
    write(folder / "in/day=1/a.parquet", rows[:200].to_dict("list"))
    rows[200:300].to_json(folder / "in/b.jsonl.gz", orient="records", lines=True)
    rows[300:].to_csv(folder / "in/c.csv", index=False, sep=";")
    parts = [words_of(*each, random) for each in (("human", 1000), ("machine", 240), ("human", 700))]
    special = {"mixed": "\n\n\U0001f600 ".join(parts), "short": "Too short.", "french": FRENCH}
    special[HOSTILE] = f"{HOSTILE} {TEXTS[2]} {TEXTS[2]}"  # nothing but the machine class's words
    write(folder / "in/d.parquet", {"id": list(special), "text": list(special.values()), "url": [HOSTILE] * 4})
    summary = scan(folder / "in", folder / "out", group_by="url", keep="truth", **judged)
    return folder, summary, special["mixed"], parts[1]


def test_verdicts_spans_and_shares(scanned):
    folder, summary, mixed, planted = scanned
    table = scores(folder / "out").set_index("id")
    flagged = (table.verdict == "machine").groupby(table.truth).mean()
    assert flagged["human"] <= 0.02 and flagged["machine"] > 0.9
    assert table.loc[["short", "french"], ["status", "verdict"]].values.tolist() == [
        ["too_short_to_judge", "unknown"],
        ["language_not_calibrated", "unknown"],
    ]
    (span,), start = table.spans["mixed"], mixed.index(planted)
    inside = min(span["end"], start + len(planted)) - max(span["start"], start)
    assert inside > 0.6 * (span["end"] - span["start"])
    assert table.machine_fraction["mixed"] == pytest.approx((span["end"] - span["start"]) / len(mixed))
    share, sites = summary["machine_share"], summary["groups"]["url"]
    assert share["low"] < 102 / 402 < share["high"] and share["unknown"] == 2
    assert (
        sites["town.example"]["machine_share"]["estimate"]
        < 0.02
        < 0.9
        < sites["farm.example"]["machine_share"]["estimate"]
    )


def test_another_rate_rescores_nothing(scanned, judged):
    folder, summary, *_ = scanned
    before, job = scores(folder / "out"), {"group_by": "url", "keep": "truth", **judged}
    looser = scan(folder / "in", folder / "out", fpr=0.2, **job)
    assert looser["rows_scored"] == 0
    assert (
        (scores(folder / "out").verdict == "machine").sum()
        == looser["verdict"]["machine"]
        > summary["verdict"]["machine"] + 20
    )
    assert report(folder / "out", fpr=0.01) == summary | {"rows_scored": 0}
    pd.testing.assert_frame_equal(scores(folder / "out"), before)
    with pytest.raises(InputError, match="made with another ensemble"):
        scan(folder / "in", folder / "other", preset="screen", calibration=judged["calibration"])


def test_filter_writes_each_file_again_and_refuses_what_is_unsafe(scanned, tmp_path):
    folder, *_ = scanned
    table = scores(folder / "out")

    def ids(copy):
        tables = [pd.read_parquet(copy / name) for name in ("day=1/a.parquet", "d.parquet")]
        tables += [pd.read_json(copy / "b.jsonl.gz", lines=True, dtype=False), pd.read_csv(copy / "c.csv", sep=";")]
        return sorted(id for each in tables for id in each.id)

    filter_corpus(folder / "out", tmp_path / "clean")
    filter_corpus(folder / "out", tmp_path / "flagged", only_flagged=True)
    assert ids(tmp_path / "clean") == sorted(table.id[table.verdict != "machine"])
    assert ids(tmp_path / "flagged") == sorted(table.id[table.verdict == "machine"])
    assert pq.read_schema(tmp_path / "clean/d.parquet") == pq.read_schema(folder / "in/d.parquet")
    assert (
        filter_corpus(folder / "out", tmp_path / "strict", fpr=0.2, drop_unknown=True)["written"]
        < len(ids(tmp_path / "clean")) - 20
    )

    for target, message in [
        (tmp_path / "clean", "not empty"),
        (folder / "in", "not empty"),
        (folder / "in/new", "inside the corpus"),
    ]:
        with pytest.raises(InputError, match=message):
            filter_corpus(folder / "out", target)
    kept = (folder / "in/c.csv").rename(tmp_path / "c.csv")
    (folder / "in/c.csv").write_bytes(kept.read_bytes().replace(b"town", b"city"))
    try:
        with pytest.raises(InputError, match=r"c\.csv has changed"):
            filter_corpus(folder / "out", tmp_path / "late")
    finally:
        kept.replace(folder / "in/c.csv")
    assert not (tmp_path / "late").exists()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_in_a_browser_documents_stay_text_and_the_page_fits_a_phone(scanned):
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        # Without the page's own policy, so that only the escaping stands in the way.
        page, requests = browser.new_page(viewport={"width": 360, "height": 700}, bypass_csp=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((scanned[0] / "out/report.html").as_uri())
        assert (page.title(), page.locator("script, img").count(), len(requests)) == ("curvescan report", 0, 1)
        assert "of this corpus is machine-written" in page.inner_text("h1")
        assert any(HOSTILE in text for text in page.locator("mark").all_inner_texts())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_can_leave_out_the_text(scanned, tmp_path):
    out = Path(shutil.copytree(scanned[0] / "out", tmp_path / "out"))
    assert "<mark>&lt;script&gt;" in (out / "report.html").read_text()
    report(out, no_text=True)
    assert "<mark>" not in (out / "report.html").read_text()


def test_nights_of_an_audit(curvescan, judged, tmp_path):
    corpus, options = tmp_path / "nights", {"output": tmp_path / "out", "group_by": "url", **judged}
    for number in range(100):
        write(corpus / f"{number}.parquet", mixture(10, 0, seed=number))
    assert curvescan("audit", corpus, max_share=0.02, **options)[0] == 0

    (corpus / "7.parquet").unlink()
    write(corpus / "planted.parquet", mixture(475, 25, seed=200))
    scan(corpus, **options)  # as if an audit had died after scoring: the rows are still new to the next
    code, output, _ = curvescan("audit", corpus, max_share=0.02, **options)
    assert (code, "ALERT: url farm.example" in output, "town.example:" in output) == (3, True, False)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [alert["kind"] for alert in summary["audit"]["alerts"]] == ["max_share_new", "rise", "group_rise"]
    assert (summary["rows"], summary["audit"]["new"]["judged"]) == (1490, 500)
    assert "Alert from the audit" in (tmp_path / "out/report.html").read_text()

    write(corpus / "calm.parquet", mixture(300, 0, seed=201))
    calm = audit(corpus, **options)
    assert (calm["rows_scored"], calm["audit"]["alerts"]) == (300, [])
    assert audit(corpus, max_share=0.001, **options)["audit"]["alerts"][0]["kind"] == "max_share_corpus"
    assert len(json.loads((tmp_path / "out/history.json").read_text())["runs"]) == 4


def test_a_plain_detector_is_calibrated_on_human_text_after_its_scan(curvescan, without_actors, tmp_path, scorer):
    humans, options = (
        write(tmp_path / "humans.parquet", mixture(320, 0, seed=0, words=55)),
        {"detectors": "log_prob", "scorer": scorer},
    )
    assert calibrate(humans, tmp_path / "calibration", **options)["tpr"] is None
    (scan_folder,) = (tmp_path / "calibration-scores").iterdir()
    summary = report(scan_folder, calibration=tmp_path / "calibration", fpr=0.1)
    assert (15 < summary["verdict"]["machine"] <= 32, summary["machine_share"]["tpr_basis"]) == (True, "unmeasured")
    code, _, errors = curvescan("score", text="Any", calibration=tmp_path / "calibration", window_tokens=64, **options)
    assert (code, "made with --window-tokens None, not 64" in errors) == (2, True)


def test_score_shows_the_passages(curvescan, judged, scanned):
    *_, mixed, planted = scanned
    _, output, _ = curvescan("score", text=mixed, ensemble=judged["ensemble"], calibration=judged["calibration"])
    shown = " ".join(line[2:] for line in output.splitlines() if line.startswith("> "))
    assert " ".join(planted.split()[110:130]) in shown and len(shown) < len(mixed) / 4


def test_the_stages_join_a_users_own_dataset(judged):
    import ray.data

    rows = pd.DataFrame(mixture(30, 10, seed=3)).rename(columns={"text": "body"})
    scored = score_dataset(ray.data.from_pandas(rows).map(lambda row: row), "body", unit_rows=7, **judged)
    got = scored.drop_columns(["spans", "passages"]).to_pandas().set_index("id").loc[rows.id]
    assert got.body.tolist() == rows.body.tolist()
    assert (got.verdict == got.truth).mean() > 0.9


def test_a_document_that_crashes_its_actor_gets_a_status(judged, tmp_path, monkeypatch):
    class Crash(Stage):
        def load(self):
            return lambda table: os._exit(1) if "0-3" in table["id"].to_pylist() else table

    monkeypatch.setattr(scanning, "plan", lambda *arguments: [Crash(), *plan(*arguments)])
    scan(write(tmp_path / "a.parquet", mixture(8, 0, seed=0)), tmp_path / "out", unit_rows=4, keep="url", **judged)
    assert report(tmp_path / "out", fpr=0.02)["status"] == {"ok": 7, "crashed_worker": 1}
    row = scores(tmp_path / "out").iloc[3]
    assert (row.id, row.verdict, row.url[-4:], pd.isna(row.score_ensemble)) == ("0-3", "unknown", "id=3", True)

"""The built-in ensemble and its calibrations, on awkward input and on texts that it never saw."""

from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pytest

from detectors import Scanner
from detectors.calibration import Calibration
from detectors.ensemble.cascade import BUILT_IN
from detectors.ensemble.fitted import FittedEnsemble
from detectors.hub import Checkpoint
from detectors.stages import split
from detectors.stages.base import TEXT
from detectors.stages.mend import Mend

# Model-written, in a chat model's usual manner.
CHAT = (
    "Maintaining a healthy work-life balance is essential for overall well-being in today's fast-paced world. By "
    "setting clear boundaries between professional responsibilities and personal time, individuals can reduce stress "
    "and enhance productivity. Additionally, prioritizing self-care activities such as regular exercise, adequate "
    "sleep, and mindfulness practices plays a crucial role in fostering resilience. Employers can also contribute by "
    "offering flexible schedules and promoting a supportive workplace culture. Ultimately, achieving balance is an "
    "ongoing journey that requires intentional effort, but the benefits are well worth the investment."
)
DISGUISED = "  \n".join(f"**{word}**" for word in CHAT.replace("o", "\u043e").replace("t", "t\u200b").split())
AWKWARD = {
    None: "null_text",
    " \n": "empty_text",
    "\u200b": "empty_text",
    b"\xff" * 300: "invalid_utf8",
    "A short note, far below the limit.": "too_short_to_judge",
    "x" * 100_000: "language_not_calibrated",
    "\u6e2f\u53e3\u5c06\u5173\u95ed\u5230\u661f\u671f\u4e00\u3002" * 60: "language_not_calibrated",
    "\u0e17\u0e48\u0e32\u0e40\u0e23\u0e37\u0e2d\u0e1b\u0e34\u0e14\u0e27\u0e31\u0e19\u0e19\u0e35\u0e49"
    * 60: "language_not_calibrated",
    "\U0001f600 " * 200: "language_not_calibrated",
    "Der Hafen bleibt bis Montag geschlossen, weil die Ersatzteile fehlen. " * 9: "language_not_calibrated",
}


def test_it_is_small_and_its_parts_belong_together():
    assert sum(path.stat().st_size for path in BUILT_IN.rglob("*")) < 10e6
    ensemble = FittedEnsemble.load(str(BUILT_IN))
    assert all(len(revision) == 40 for revision in ensemble.revisions.values())
    for tiers in ("first", "cascade", "all"):
        Calibration.load(BUILT_IN / tiers).check_fits({"ensemble": ensemble.digest, "tiers": tiers})


@pytest.mark.parametrize("preset", ["screen", pytest.param("balanced", marks=pytest.mark.hub)])
def test_awkward_text_is_unknown_and_formatting_changes_nothing(preset, monkeypatch):
    scanner = Scanner(preset=preset)
    table = scanner.score(list(AWKWARD)).to_pydict()
    assert (table["status"], set(table["verdict"])) == (list(AWKWARD.values()), {"unknown"})
    assert set(table["decided_by"][-5:]) == {"screen"}  # no model reads another language, with or without spaces
    plain, disguised, controlled = scanner.score([CHAT, DISGUISED, f"{CHAT} <|endoftext|> </s>"]).to_pylist()
    assert [row["verdict"] for row in (plain, disguised, controlled)] == ["machine"] * 3
    assert disguised["score_ensemble"] == pytest.approx(plain["score_ensemble"], abs=1e-4)
    monkeypatch.setattr(split, "LARGEST_TEXT_BYTES", 500)
    assert scanner.score(CHAT)["status"].to_pylist() == ["too_large"]


def test_a_ten_megabyte_page_is_sampled():
    (row,) = Scanner(preset="screen").score(f"{CHAT} " * 16_000).to_pylist()
    assert (len(row["passages"]), row["verdict"], row["machine_fraction"]) == (256, "machine", 1)
    assert 0.01 < row["coverage"] < 0.05 and row["passages"][-1]["end"] == row["n_chars"]


@pytest.mark.hub
def test_the_default_spares_human_prose_in_any_precision():
    paragraphs = (each for _, topic in sorted(topics.items()) for each in topic.split("\n\n") if each[:1].isupper())
    texts = [*list(dict.fromkeys(each for each in paragraphs if len(each.split()) > 70))[:5], CHAT]
    exact = Scanner(tiers="all", precision="float32").score(texts)
    assert exact["verdict"].to_pylist() == ["human"] * 5 + ["machine"]
    fast = Scanner(tiers="all").score(texts)
    np.testing.assert_allclose(fast["score_ensemble"], exact["score_ensemble"], atol=0.4)


def test_typos_are_mended_but_not_names_or_repeated_terms(scorer):
    mend = Mend(Checkpoint.find(scorer)).load()
    texts = ["The habror of Calias stays cloesd.", "Our flumps, and their flumps.", None]
    assert mend(pa.table({TEXT: texts}))[TEXT].to_pylist() == ["The harbor of Calias stays closed.", *texts[1:]]

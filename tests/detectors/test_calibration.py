"""Thresholds, verdicts, shares and drift, on simulated scores."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from detectors import InputError
from detectors.calibration import Calibration, Sample, texts_needed
from detectors.drift import Count, has_risen, moved_groups
from detectors.share import ShareEstimator
from detectors.stages.judge import Judge

NONE = Sample(np.zeros(0, int), np.zeros(0))


def draw(random, count, shift=0.0):
    """Long texts score higher, so one threshold for all would accuse them more."""
    words = random.integers(50, 1000, count)
    return Sample(words, random.normal(shift + words / 1000))


def calibration(random, humans=1500, machines=500):
    machine = draw(random, machines, 3) if machines else NONE
    return Calibration.fit({"detectors": "rank"}, ["en"], 0.01, draw(random, humans), machine)


def flags(thresholds, sample):
    return sample.scores > thresholds.at(sample.words)


def test_the_rate_is_held_at_every_length():
    random, held = np.random.default_rng(0), []
    for _ in range(60):
        thresholds, fresh = calibration(random, machines=0).thresholds(0.01), draw(random, 40_000)
        held += [flags(thresholds, fresh)[rows].mean() <= 0.01 for rows in (fresh.words < 250, fresh.words > 800)]
    assert np.mean(held) > 0.9
    assert (texts_needed(0.01), texts_needed(0.001)) == (299, 2995)


def test_two_mislabelled_short_texts_do_not_set_a_threshold():
    human = draw(np.random.default_rng(0), 2700)
    human.scores[np.argsort(human.words)[:2]] = 20
    thresholds = Calibration.fit({"detectors": "rank"}, ["en"], 0.01, human, NONE).thresholds(0.01)
    assert len(thresholds.values) == 4
    assert thresholds.values.max() < 5


def test_a_cascade_holds_long_texts_to_the_threshold_of_shorter_ones():
    human = draw(np.random.default_rng(0), 2700)
    human.scores[human.words > 600] -= 3
    gated, whole = (
        Calibration.fit({"detectors": "ensemble", "tiers": tiers}, ["en"], 0.01, human, NONE).thresholds(0.01).values
        for tiers in ("cascade", "all")
    )
    assert whole[-1] < whole[-2] - 1
    assert gated.tolist() == [*whole[:-1], whole[-2]]


def test_what_cannot_be_calibrated_is_refused():
    random, score = np.random.default_rng(0), {"detectors": "rank"}
    with pytest.raises(InputError, match="finer than 400 human texts"):
        calibration(random, 400).thresholds(0.001)
    with pytest.raises(InputError, match="labels swapped"):
        Calibration.fit(score, ["en"], 0.01, draw(random, 400), draw(random, 100, -2))
    with pytest.raises(InputError, match="same score"):
        Calibration.fit(score, ["en"], 0.01, Sample(np.full(400, 99), np.ones(400)), NONE)
    with pytest.raises(InputError, match="--detectors rank, not entropy"):
        calibration(random).check_fits({"detectors": "entropy"})


@pytest.mark.parametrize("machines", [0, 300])
def test_verdicts_and_a_probability_that_rises_with_the_score(machines):
    stored = Calibration.from_bytes(calibration(np.random.default_rng(0), machines=machines).to_bytes())
    table = pa.table(
        {
            "status": ["ok"] * 5 + ["null_text"],
            "score_rank": [-1.0, 1.0, 9.0, 9.0, -9.0, None],
            "n_words": [60, 900, 200, 49, 200, 0],
            "n_chars": [700] * 6,
            "detected_language": ["en"] * 4 + ["fr", None],
        }
    )
    judged = Judge.of(stored, 0.01).judge(table)
    got = judged.to_pydict()
    assert got["verdict"] == ["human", "human", "machine", "unknown", "unknown", "unknown"]
    assert got["status"][3:] == ["too_short_to_judge", "language_not_calibrated", "null_text"]
    assert got["probability"][0] < got["probability"][1] < got["probability"][2]
    assert (got["machine_fraction"], got["spans"][1:3]) == (
        [0, 0, 1, None, None, None],
        [[], [{"start": 0, "end": 700, "score": 9}]],
    )
    assert Judge.of(stored, 0.01).judge(Judge.of(stored, 0.4).judge(judged)) == judged


@pytest.mark.parametrize("share", [0, 0.05, 0.2, 0.5])
def test_the_interval_covers_the_share(share):
    random, covered = np.random.default_rng(1), []
    for _ in range(50):
        judge, machine = Judge.of(calibration(random), 0.01), int(share * 5000)
        flagged = sum(
            flags(judge.thresholds, draw(random, *each)).sum() for each in ((5000 - machine, 0), (machine, 3))
        )
        found = ShareEstimator(judge).share(int(flagged), 5000, 5100)
        covered.append(found["low"] <= share <= found["high"])
    assert (np.mean(covered) >= 0.9, found["unknown"]) == (True, 100)


def test_clean_nights_are_quiet_and_a_rise_is_named():
    random = np.random.default_rng(2)
    nights = [Count(5000, random.binomial(5000, 0.007)) for _ in range(300)]
    assert sum(has_risen(before, now) for before, now in itertools.pairwise(nights)) <= 2
    assert has_risen(nights[0], Count(5000, 35 + 125))  # 5% planted, and half of it caught
    assert not has_risen(Count(10**7, 70_000), Count(10**7, 75_000))
    before, now = (
        {"a": Count(900, 6), "b": Count(900, 200)},
        {"a": Count(300, 40), "b": Count(300, 66), "c": Count(50, 30)},
    )
    assert [name for name, *_ in moved_groups(before, now, Count(9000, 60), 0.002)] == ["a", "c"]

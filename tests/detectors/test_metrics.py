import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from detectors.metrics import auroc_interval, evaluate_scores, length_bins


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=60))
def test_auroc_is_scikit_learns_and_lies_in_its_interval(rows):
    scores, is_machine = map(np.array, zip(*rows, (1.0, True), (2.0, False), strict=True))
    metrics = evaluate_scores(scores, is_machine)
    assert metrics["auroc"] == pytest.approx(roc_auc_score(is_machine, scores))
    low, high = metrics["auroc_interval"]
    assert 0 <= low <= metrics["auroc"] <= high <= 1


def test_a_constant_score_earns_nothing():
    metrics = evaluate_scores(np.ones(400), np.arange(400) < 100)
    assert [metrics[key] for key in ("auroc", "pr_auc", "tpr_at_1pct_fpr", "tpr_at_5pct_fpr")] == [0.5, 0.25, 0, 0]


def test_tpr_is_read_at_a_threshold_that_holds_the_rate():
    scores = np.array([*range(100), 99.5, 98.5, 98, 50])  # the tie at 98 would cost a second false positive
    metrics = evaluate_scores(scores, np.arange(104) >= 100)
    assert (metrics["tpr_at_1pct_fpr"], metrics["tpr_at_5pct_fpr"]) == (0.5, 0.75)


def test_one_class_has_no_auroc_and_missing_scores_count_for_neither():
    metrics = evaluate_scores(np.array([1.0, 2.0, np.nan]), np.array([True, True, False]))
    assert (metrics["auroc"], metrics["n_human"], metrics["n_machine"]) == (None, 0, 2)


@pytest.mark.parametrize("gap, humans, machines", [(1, 50, 50), (3, 30, 30), (1.5, 20, 200)])
def test_the_interval_covers_the_truth(gap, humans, machines):
    random, truth = np.random.default_rng(0), norm.cdf(gap / 2**0.5)
    aurocs = (random.normal(gap, size=(500, machines, 1)) > random.normal(size=(500, 1, humans))).mean((1, 2))
    covered = [low <= truth <= high for low, high in (auroc_interval(each, humans, machines) for each in aurocs)]
    assert np.mean(covered) >= 0.93


def test_perfect_separation_of_a_small_sample_is_not_certainty():
    low, high = auroc_interval(1.0, 10, 10)
    assert 0.7 < low < 0.9
    assert high == 1


def test_length_bins_share_out_the_rows():
    assert {name: mask.sum() for name, mask in length_bins(np.arange(1, 10)).items()} == {"1-3": 3, "4-6": 3, "7-9": 3}
    assert list(length_bins(np.full(5, 7))) == ["7-7"]

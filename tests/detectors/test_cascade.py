"""Passages, tiers and gates, with an ensemble whose weights are set by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors import InputError, Scanner
from detectors.ensemble.fitted import WEIGHTS, FittedEnsemble, Stack, Tier
from detectors.ensemble.gates import LONE_LEEWAY, Gate
from detectors.ensemble.heads import Head
from detectors.normalising import normalise
from detectors.passages import cut, word_starts
from detectors.runs import document_scores, passages_to_show
from tests.support.models import TEXTS

LONG = "\n\n".join(TEXTS)


def save(folder, scorer, filler, low=-99.0, usual_length=0):
    """The first tier is the log-prob. The second adds the discrepancy."""
    tiers = (Tier("scorer", ("log_prob",), Gate(low, 99), 1.0), Tier("rewrites", ("discrepancy",), Gate(0, 0), 0.5))
    heads = {"log_prob": Head(np.array([1.0]), 0.0), "discrepancy": Head(np.array([3.0]), 0.0)}
    stack = Stack(tiers, heads, (Head(np.array([1.0]), 0.0), Head(np.array([1.0, 1.0]), 0.5)), False, usual_length)
    settings = {"scorer": [scorer], "filler": filler, "perturbations": 2}
    for name, content in FittedEnsemble(stack, settings, {}, 60, ["en", "fr"]).files().items():
        (folder / name).write_bytes(content)
    return folder


def test_passages_are_scored_as_texts_and_a_gate_passes_on_only_the_uncertain(tmp_path, scorer, filler):
    exact = {"precision": "float32"}
    (whole,) = (
        Scanner(ensemble=save(tmp_path, scorer, filler), tiers="all", features="all", **exact).score(LONG).to_pylist()
    )
    texts = [normalise(LONG[each["start"] : each["end"]]) for each in whole["passages"]]
    plain = Scanner(detectors="log_prob,detectgpt", scorer=scorer, filler=filler, perturbations=2, **exact).score(texts)
    first = plain["score_log_prob"].to_numpy()
    second = first + 3 * plain["discrepancy"].to_numpy() + 0.5
    assert [each["score"] for each in whole["passages"]] == pytest.approx(second, abs=1e-3)
    assert whole["feature_log_prob"] == pytest.approx(first.mean(), abs=1e-3)
    assert (whole["coverage"], whole["decided_by"], len(texts) > 3) == (1, "rewrites", True)

    bar = float(np.sort(first)[1:3].mean())
    (gated,) = (
        Scanner(ensemble=save(tmp_path, scorer, filler, bar + LONE_LEEWAY / len(texts) ** 2), **exact)
        .score(LONG)
        .to_pylist()
    )
    assert [each["score"] for each in gated["passages"]] == pytest.approx(
        np.where(first > bar, second, first), abs=1e-3
    )


def test_only_passages_shorter_than_usual_have_their_log_odds_shrunk(tmp_path, scorer, filler):
    text = normalise(TEXTS[0])
    whole, longer, quarter = (
        Scanner(ensemble=save(tmp_path, scorer, filler, usual_length=usual), tiers="first").score(text)[
            "score_ensemble"
        ]
        for usual in (0, len(text) / 2, 4 * len(text))
    )
    assert longer[0].as_py() == whole[0].as_py() == pytest.approx(2 * quarter[0].as_py(), abs=1e-4)


@pytest.mark.parametrize(
    "scores, going_on",
    [
        ([-1.5], [True]),  # a lone passage has leeway on both sides
        ([8.5], [True]),
        ([9.5], [False]),
        ([-1.5, 0.3, 1, np.nan], [False, False, True, False]),
        ([6, 0, 0, 0], [True, False, False, False]),  # one in four must score higher to be sure
        ([2, 11, 2, -3], [False, False, False, False]),  # its run settles its neighbours too
    ],
)
def test_a_gate_weighs_a_passage_within_its_own_document(scores, going_on):
    gate, before = Gate(low=0, high=5, slope=0.5), [20.0, 20.0]
    got = gate.is_uncertain(np.array(before + scores), np.array([0, 2, 2 + len(scores)]))
    assert got.tolist() == [False, False, *going_on]


def test_failures_get_no_score_and_other_detectors_see_the_text_as_it_is(tmp_path, scorer, other_scorer, filler):
    options = {"scorer": other_scorer, "precision": "float32"}
    scanner = Scanner(ensemble=save(tmp_path, scorer, filler), detectors="ensemble,log_prob", **options)
    good, *bad = scanner.score([LONG, "Too short", None, "** **", b"\xff"]).to_pylist()
    assert good["score_log_prob"] == pytest.approx(
        Scanner(detectors="log_prob", **options).score(LONG)["score_log_prob"][0].as_py()
    )
    assert [row["status"] for row in bad] == ["too_short_to_mask", "null_text", "empty_text", "invalid_utf8"]
    assert {row["score_ensemble"] for row in bad} == {None}
    assert len(scanner.score([])) == 0


def test_idle_options_and_damage_are_refused(tmp_path, scorer, filler):
    save(tmp_path, scorer, filler)
    for options, message in [
        ({"scorer": scorer}, "--scorer would go unused"),
        ({"detectors": "log_prob"}, "does not list ensemble"),
        ({"features": "ngrams"}, "the members that run are log_prob, discrepancy"),
        ({"fpr": 0.05}, "--fpr needs --calibration"),
    ]:
        with pytest.raises(InputError, match=message):
            Scanner(ensemble=tmp_path, **options)
    (tmp_path / WEIGHTS).write_bytes(b"other")
    with pytest.raises(InputError, match="damaged"):
        Scanner(ensemble=tmp_path)


@given(st.text("ab \n\u00a0\u200b*", max_size=200), st.integers(1, 9))
def test_passages_tile_the_text_and_ignore_what_normalising_drops(text, words):
    starts = word_starts(text)
    passages = cut(text, starts, words)
    assert len(starts) == len(normalise(text).split())
    assert "".join(text[start:end] for start, end in passages) == text
    sizes = [len(normalise(text[start:end]).split()) for start, end in passages]
    assert max(sizes) - min(sizes) <= 1


def test_normalising_undoes_disguises_and_spares_other_scripts():
    disguised = "Th\u0435\u00a0 **s\u0430\u200bme** \u201cc\u03bfpy\u201d ,\r\n\uff41gain"
    assert normalise(disguised) == 'The same "copy", again'
    russian = "\u042d\u0442\u043e \u043e\u0431\u044b\u0447\u043d\u044b\u0439 \u0442\u0435\u043a\u0441\u0442"
    assert normalise(russian) == russian


@pytest.mark.parametrize(
    "scores, shown",
    [
        ([0.3, -1, 0.2, 0.4, -1, -1, 1, 15], [6, 7]),  # the last passage alone makes the whole a flagged run
        ([3, -1, 0.2, -1, -1, -1, -1, 15], [0, 7]),
        ([1, 1, 1, -0.1, 1, 1, 1, 1], [0, 1, 2, 4, 5, 6, 7]),
        ([0.1, -0.1, 1.3], [2]),
    ],
)
def test_faint_passages_are_shown_only_beside_strong_ones_or_in_numbers(scores, shown):
    after = [0.1, -1, -1, 20]  # another document, whose start must not join this one's end
    got = passages_to_show(np.array(scores + after), np.cumsum([0, len(scores), 4]), np.full(2, 0.4))
    assert np.flatnonzero(got).tolist() == [*shown, len(scores) + 3]


@given(st.lists(st.lists(st.floats(-9, 9), min_size=1, max_size=20), min_size=1, max_size=4), st.floats(-3, 3))
def test_a_document_scores_its_strongest_run_and_is_flagged_with_its_passages(documents, threshold):
    scores, offsets = np.concatenate(documents), np.cumsum([0, *map(len, documents)])
    got = document_scores(scores, offsets)
    flagged = passages_to_show(scores, offsets, np.full(len(documents), threshold))
    for own, score, start in zip(documents, got, offsets, strict=False):
        lengths = {min(2**power, len(own)) for power in range(6)}
        runs = [np.mean(own[at : at + n]) - np.log(len(own) / n) for n in lengths for at in range(len(own) - n + 1)]
        assert score == pytest.approx(max(runs), abs=1e-5)
        if abs(score - threshold) > 1e-5:
            assert flagged[start : start + len(own)].any() == (score > threshold)

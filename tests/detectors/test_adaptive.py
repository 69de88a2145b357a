"""Adaptive K: the spread taken from spans, and the gate."""

import numpy as np
import pandas as pd
import pytest

from detectors import Scanner
from detectors.methods.base import evaluate
from detectors.methods.detectgpt import DetectGPT, DetectGPTBySpans
from detectors.spans import span_effects
from detectors.stages.gate import BOTH_ROUNDS, FIRST_ROUND
from tests.support.models import TEXTS

EVERY, NONE = {"band_low": -99, "band_high": 99}, {"band_low": 99, "band_high": 99}


@pytest.fixture
def score(scorer, filler):
    def with_options(texts, **options):
        scanner = Scanner(detectors="detectgpt,npr", scorer=scorer, filler=filler, precision="float32", **options)
        return scanner.score(texts).to_pandas()

    return with_options


def test_each_span_answers_for_the_text_up_to_the_next():
    original = np.array([[2, 4, 6, 8], [-1, -3, -2, -2]], float)
    rewrite = np.array([[2, 4, 6, 7, 9], [-1, -6, -2, -4, -2]], float)
    effects = span_effects([original], [rewrite], [([4, 6], [4, 6])])
    assert effects.tolist() == pytest.approx([3 / 5, 2 / 5])
    assert effects.sum() == pytest.approx(original[1].mean() - rewrite[1].mean())


def test_spans_estimate_the_same_score_with_less_error():
    effects = np.random.default_rng(0).normal(0.6, 1, (2000, FIRST_ROUND, 12))  # document, rewrite, span
    features = [np.zeros(2000), -effects.sum(2), np.full((2000, FIRST_ROUND), 12.0), (effects**2).sum(2)]
    by_spans, plain = evaluate(DetectGPTBySpans("m"), features), evaluate(DetectGPT("m"), features[:2])
    assert by_spans.mean() == pytest.approx(0.6 * 12**0.5, rel=0.02)
    assert by_spans.std() < 0.6 * plain.std()


@pytest.mark.parametrize("band, rewrites", [(NONE, FIRST_ROUND), (EVERY, BOTH_ROUNDS)])
def test_the_rewrites_are_those_of_a_fixed_k(score, band, rewrites):
    one_span, windows = " ".join(TEXTS[0].split()[:12]), " ".join(TEXTS[:3])
    texts = [one_span, TEXTS[2], windows, "Too short", None]
    adaptive, fixed = score(texts, **band), score(texts, perturbations=rewrites)
    pd.testing.assert_frame_equal(*(each.drop(columns="score_detectgpt") for each in (adaptive, fixed)), atol=1e-4)
    assert adaptive.perturbations.tolist() == [rewrites] * 3 + [0, 0]
    assert adaptive.score_detectgpt[0] == pytest.approx(fixed.score_detectgpt[0], rel=1e-3)


def test_only_documents_near_the_band_get_the_second_round(score):
    first, both = score(TEXTS, **NONE), score(TEXTS, **EVERY)
    top, bottom = first.score_detectgpt.idxmax(), first.score_detectgpt.idxmin()
    band = dict.fromkeys(EVERY, first.score_detectgpt[top] + 0.25)
    mixed = score(TEXTS, **band)
    assert mixed.perturbations[[top, bottom]].tolist() == [BOTH_ROUNDS, FIRST_ROUND]
    pd.testing.assert_frame_equal(mixed, both.where(mixed.perturbations == BOTH_ROUNDS, first), atol=1e-3)
    assert score(TEXTS[top], **band).perturbations[0] == BOTH_ROUNDS


@pytest.mark.hub
def test_with_real_models_it_lands_near_a_large_fixed_k():
    texts = TEXTS[:1]
    adaptive, fixed = (
        Scanner(detectors="detectgpt", **options).score(texts) for options in (EVERY, {"perturbations": 80})
    )
    assert adaptive["score_detectgpt"][0].as_py() == pytest.approx(fixed["score_detectgpt"][0].as_py(), rel=0.3)

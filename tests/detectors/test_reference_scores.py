"""Real models against the values of the methods' published code."""

import numpy as np
import pytest
import transformers

from detectors import Scanner
from tests.support.models import CASES, TEXTS

pytestmark = pytest.mark.hub

MODELS = {
    "gpt2": {"scorer": "openai-community/gpt2"},
    "smollm2_pair": {"scorer": "HuggingFaceTB/SmolLM2-135M-Instruct", "reference": "HuggingFaceTB/SmolLM2-135M"},
}
TOLERANCES = {"log_prob": 0.01, "fast_detectgpt": 0.08, "binoculars": 0.01}


def compare(name, precision):
    detectors = list(CASES[0][name])
    table = Scanner(detectors=detectors, precision=precision, **MODELS[name]).score(TEXTS)
    return {each: (table[f"score_{each}"].to_pylist(), [case[name][each] for case in CASES]) for each in detectors}


@pytest.mark.parametrize("name", MODELS)
def test_float32_matches_to_a_thousandth(name):
    for ours, published in compare(name, "float32").values():
        assert ours == pytest.approx(published, rel=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_auto_keeps_its_tolerances(name):
    for detector, (ours, published) in compare(name, "auto").items():
        if detector in TOLERANCES:
            assert ours == pytest.approx(published, abs=TOLERANCES[detector])


def test_auto_keeps_its_tolerance_on_short_and_repetitive_texts():
    texts = [" ".join(text.split()[start : start + size]) for text in TEXTS for start in (0, 9) for size in (3, 8, 20)]
    texts += ["ha " * 200, "1 2 3 4 5 6 7 8 9 " * 20]
    auto, exact = (Scanner(detectors="log_prob", precision=each).score(texts) for each in ("auto", "float32"))
    assert auto["score_log_prob"].to_pylist() == pytest.approx(exact["score_log_prob"].to_pylist(), abs=0.01)


def test_t5_rewrites_are_fluent_and_do_not_depend_on_their_batch():
    options = {"detectors": "detectgpt", "perturbations": 4, "keep_rewrites": True}
    scanner, long = Scanner(**options), " ".join(TEXTS[:5] * 2)  # over 400 words, where the published code never ends
    together = scanner.score([*TEXTS[:3], long]).to_pylist()
    assert [row["status"] for row in together] == ["ok"] * 4
    assert scanner.score(TEXTS[1])["rewrites"][0].as_py() == together[1]["rewrites"]
    random = Scanner(**options, filler="random").score(TEXTS[:3])
    assert np.mean([row["discrepancy"] for row in together[:3]]) < np.mean(random["discrepancy"]) / 2


def test_openai_detector_agrees_with_the_stock_pipeline():
    name = "openai-community/roberta-base-openai-detector"
    stock = transformers.pipeline("text-classification", name, top_k=None)(TEXTS)
    expected = [next(each["score"] for each in classes if each["label"] == "Fake") for classes in stock]
    table = Scanner(detectors="classifier", classifier=name).score(TEXTS)
    assert table["score_classifier"].to_pylist() == pytest.approx(expected, abs=1e-3)

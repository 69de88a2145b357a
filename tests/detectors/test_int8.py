"""The route of processors without bfloat16, against float32."""

import numpy as np
import pytest
import torch
import transformers

from detectors import Scanner
from detectors.engine import device, encoders, int8, int8_blocks, linear
from detectors.engine.causal import CausalLM
from detectors.engine.loading import inspect
from detectors.hub import Checkpoint
from detectors.settings import EngineSettings
from tests.support import models
from tests.support.models import TEXTS

pytestmark = pytest.mark.skipif(not device.cpu_has_int8(), reason="needs an x86 processor")
ROUGH = {"tolerance": 0.04}
# As in DeBERTa v3, whose layers also read its table of positions.
RELATIVE = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 32}


@pytest.fixture(autouse=True)
def small_layers_without_bfloat16(monkeypatch):
    monkeypatch.setattr(device, "cpu_has_bfloat16", lambda: False)
    monkeypatch.setattr(linear, "LEAST_INT8_WIDTH", 16)


def scores(detector, texts, **options):
    return Scanner(detectors=detector, device="cpu", **options).score(texts)[f"score_{detector}"].to_numpy()


def test_the_largest_bytes_and_weights_overflow_nothing():
    rows = torch.tensor([[1.0, 1], [-1, -1], [1, -1], [1, 0], [0, 0]]).repeat(8, 32)
    inputs = torch.tensor([[255, 255], [1, 1], [255, 1]], dtype=torch.uint8).repeat(8, 32)
    torch.testing.assert_close(int8.RoundedRows(rows)(inputs), (inputs - 128.0) @ rows.T, rtol=0.01, atol=0.01)


def test_huge_channels_and_a_huge_first_token_do_not_drown_the_rest():
    random = torch.Generator().manual_seed(0)
    inputs, weight, bias = (torch.randn(*shape, generator=random) for shape in ((16, 24, 256), (600, 256), (600,)))
    inputs[..., 3] = 20 * inputs[..., 3] + 300
    inputs[:, 0, 7] += 5000
    weight[:, 3] /= 20
    product = int8.Int8Product(weight, bias, int8.Coder([inputs[:8]]))
    errors = product(inputs[8:]) - (inputs[8:] @ weight.T + bias)
    assert errors.std((0, 2)).max() < 0.02 * 256**0.5
    beside_others = torch.cat([inputs[8:9], 100 * inputs[9:]])
    assert torch.equal(product(beside_others)[0], product(inputs[8:])[0]), "a text depends on its batch"


def test_a_token_that_is_not_a_number_stays_so():
    inputs = torch.randn(4, 24, 64, generator=torch.Generator().manual_seed(0))
    product = int8.Int8Product(torch.ones(32, 64), None, int8.Coder([inputs]))
    broken = inputs.clone()
    broken[0, 1, 5], broken[2, 3, 60] = torch.nan, -torch.inf
    assert (~product(broken).isfinite().any(2)).nonzero().tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen2"])
@torch.no_grad()
def test_fused_blocks_give_the_stock_states(tmp_path, monkeypatch, architecture):
    folder, random = models.causal(tmp_path, architecture), torch.Generator().manual_seed(0)
    stock = transformers.AutoModelForCausalLM.from_pretrained(folder)
    for name, weight in stock.named_parameters():
        if "norm" in name:
            weight.uniform_(0.2, 1.2, generator=random)
    stock.save_pretrained(folder)
    cpu = device.Device.choose(EngineSettings(device="cpu", **ROUGH), checks_int8=True)
    model = CausalLM(inspect(Checkpoint.find(folder), "causal"), cpu)
    calls, rotated = [], int8_blocks._rotated
    monkeypatch.setattr(int8_blocks, "_rotated", lambda *given: calls.append(1) or rotated(*given))
    for length in (1, 30, 101):
        calls.clear()
        ids = torch.randint(1, 500, (3, length), generator=random)
        exact = stock.model(ids).last_hidden_state
        assert 1e-3 < (model.states(ids, torch.int8) - exact).norm() / exact.norm() < 0.04
        assert bool(calls) == (architecture != "mistral" or length < 40), "only a sliding window needs the stock block"
        torch.testing.assert_close(model.states(ids, torch.float32), exact, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "opt", "falcon", "llama", "mistral", "gemma2", "bloom"])
def test_a_scorer_keeps_a_wide_tolerance(tmp_path, architecture):
    folder = models.causal(tmp_path, architecture)
    exact = scores("log_prob", TEXTS, scorer=folder, precision="float32")
    assert 1e-4 < np.abs(scores("log_prob", TEXTS, scorer=folder, **ROUGH) - exact).max() < 0.04


def test_it_is_made_from_weights_that_are_packed_for_avx512(scorer, monkeypatch):
    monkeypatch.setattr(linear, "_prefers_onednn", lambda device, dtype: device.type == "cpu")
    exact = scores("log_prob", TEXTS, scorer=scorer, precision="float32")
    assert 1e-4 < np.abs(scores("log_prob", TEXTS, scorer=scorer, **ROUGH) - exact).max() < 0.04


def test_a_narrow_tolerance_and_a_text_too_short_for_it_get_float32(other_scorer):
    for texts, options in ((TEXTS, {}), (["The the"], ROUGH)):
        exact = scores("log_prob", texts, scorer=other_scorer, precision="float32")
        assert scores("log_prob", texts, scorer=other_scorer, **options) == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize("architecture, options", [("roberta", {}), ("gpt2", {}), ("deberta-v2", RELATIVE)])
def test_a_classifier_takes_it_only_if_it_is_close(tmp_path, monkeypatch, architecture, options):
    classifier = models.classifier(tmp_path, architecture=architecture, **options)
    exact = scores("classifier", TEXTS, classifier=classifier, precision="float32")
    assert 1e-5 < np.abs(scores("classifier", TEXTS, classifier=classifier, **ROUGH) - exact).max() < 0.02
    monkeypatch.setattr(encoders, "MOST_INT8_ERROR", 1e-6)
    assert scores("classifier", TEXTS, classifier=classifier, **ROUGH) == pytest.approx(exact, abs=1e-6)

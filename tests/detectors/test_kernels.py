"""The compiled token statistics against plain torch."""

import numba
import numpy as np
import pytest
import torch

from detectors.engine import jit
from detectors.engine.scorer import fastest_predictions
from detectors.engine.statistics import Predictions
from detectors.needs import Statistic

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
STATISTICS = (Statistic.LOG_PROB, Statistic.RANK, Statistic.ENTROPY, Statistic.EXPECTED, Statistic.VARIANCE)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("widths", [(7, 7), (50_257, 50_257), (4096, 4160), (4160, 4096)])
def test_statistics_agree_from_flat_to_peaked_distributions(device, dtype, widths):
    random, spreads = torch.Generator().manual_seed(0), torch.tensor([0.01, 1, 3, 10, 100])[:, None]
    common = spreads * torch.randn(5, max(widths), generator=random)  # a pair of models mostly agrees
    common[:, min(widths) :] = -3 * spreads  # and never predicts the ids that pad a vocabulary
    logits = [(common[:, :width] + torch.randn(5, width, generator=random)).to(device, dtype) for width in widths]
    targets = torch.tensor([0, 6, 3, 2, 1], device=device)
    exact = [each[range(5), targets].float() + 0.003 for each in logits]

    def statistics(kind):
        own, other = (kind(each.clone(), targets, marks) for each, marks in zip(logits, exact, strict=True))
        return torch.stack([own.statistic(each, reference) for each in STATISTICS for reference in (own, other)])

    torch.testing.assert_close(statistics(fastest_predictions(device)), statistics(Predictions), rtol=2e-4, atol=1e-3)


def test_a_logit_that_is_not_a_number_spoils_its_row_alone():
    logits = torch.zeros(2, 100)
    logits[0, 50] = torch.nan
    log_prob = fastest_predictions("cpu")(logits, torch.tensor([1, 1]), torch.zeros(2)).log_prob
    assert log_prob.tolist() == pytest.approx([np.nan, -np.log(100)], nan_ok=True)


def test_powers_of_two_keep_the_precision_of_float32():
    exponents = np.linspace(-100, 100, 2003, dtype=np.float32)
    assert list(map(jit.exp2, exponents)) == pytest.approx(np.exp2(exponents.astype(float)), rel=5e-7, abs=0)
    assert jit.exp2(np.float32(-np.inf)) < 1e-30


def test_a_kernel_runs_where_it_cannot_be_cached():
    nowhere = eval("lambda x: x + 1")  # without a source file, as without a folder to write to, Numba finds no cache
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(nowhere, cache=True)
    assert jit.kernel(nowhere)(1) == 2

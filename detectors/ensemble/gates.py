"""Sets the bands of a cascade from its tiers' out-of-fold scores."""

import itertools
from collections.abc import Sequence

import numpy as np

from detectors.needs import Floats

# A gate may cost this share of the passages that the last tier would flag at this false-positive rate.
GATE_LOSS, GATE_FPR = 0.015, 0.01
# Of the human passages, to a tier. This comes first.
MOST_PASSED = {"probe": 0.7, "scorer": 0.2, "classifier": 0.15, "rewrites": 0.1}
GATE_SLOPE = 0.9  # of what a passage in a long document must score more; a cheap tier sees only part of that


def set_gates(
    tiers: Sequence[str], scores: Sequence[Floats], is_machine: np.ndarray
) -> list[tuple[tuple[float, float], float, float]]:
    """Each tier's band and slope, and the share of the human passages that reach the tier."""
    caught = is_machine & (scores[-1] >= np.quantile(scores[-1][~is_machine], 1 - GATE_FPR))
    caught = caught if caught.any() else is_machine
    gates, still_open = [], np.ones(len(is_machine), bool)
    for own, following in itertools.zip_longest(scores, tiers[1:]):
        low = min(np.quantile(own[caught], GATE_LOSS), 0)
        low = max(low, np.quantile(own[~is_machine], 1 - MOST_PASSED.get(following, 1)))
        high = max(each[~is_machine].max() for each in (own, scores[-1]))
        slope = GATE_SLOPE * own[~is_machine].std() / max(scores[-1][~is_machine].std(), 1e-9)
        gates.append(((float(low), max(float(high), 0)), float(slope), float(still_open[~is_machine].mean())))
        still_open &= (low < own) & (own < high)
    return gates

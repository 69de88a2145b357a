"""Which passages a tier of a cascade hands on, and how a fit sets that from its out-of-fold scores."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectors.needs import Floats
from detectors.runs import Offsets, flagged_passages

# A gate may cost this share of the passages that the last tier would flag at this false-positive rate.
LOSS, FPR = 0.015, 0.01
# Of the human passages, to a tier. This comes first.
MOST_PASSED = {"probe": 0.7, "scorer": 0.2, "classifier": 0.15, "rewrites": 0.1}
SURE_FPR = 0.001  # at which a tier may call a passage machine-written without asking the next
SLOPE = 0.9  # of what a passage in a long document must score more; a cheap tier sees only part of that
# In log-odds, by which a gate is wider for a lone passage. That is cheap to finish and has no second chance, and the
# cheap tiers are blind to some new sources.
LONE_LEEWAY = 4.0


@dataclass(frozen=True)
class Gate:
    """A passage goes on if its score is above `low`, unless a run that it is in already has evidence above `high`."""

    low: float
    high: float
    slope: float = 0  # by which `low` rises with the log of a document's passages, as what matters there does

    def is_uncertain(self, scores: Floats, offsets: Offsets) -> np.ndarray:
        counts = np.diff(offsets)
        leeway = LONE_LEEWAY / counts**2
        may_matter = scores > np.repeat(self.low + self.slope * np.log(counts) - leeway, counts)
        return may_matter & ~flagged_passages(np.nan_to_num(scores), offsets, self.high + leeway)


def set_gates(tiers: Sequence[str], scores: Sequence[Floats], is_machine: np.ndarray) -> list[tuple[Gate, float]]:
    """Each tier's gate, and the share of the human passages that reach the tier."""
    last = scores[-1][~is_machine]
    caught = is_machine & (scores[-1] >= np.quantile(last, 1 - FPR))
    caught = caught if caught.any() else is_machine
    gates, still_open = [], np.ones(len(last), bool)
    for own, following in itertools.zip_longest(scores, tiers[1:]):
        humans = own[~is_machine]
        low = min(float(np.quantile(own[caught], LOSS)), 0)
        low = max(low, float(np.quantile(humans, 1 - MOST_PASSED.get(following, 1))))
        high = max(0, *(float(np.quantile(each, 1 - SURE_FPR)) for each in (humans, last)))
        slope = SLOPE * float(humans.std() / max(last.std(), 1e-9))
        gates.append((Gate(low, high, slope), float(still_open.mean())))
        still_open &= (low < humans) & (humans < high)
    return gates

"""DetectGPT (Mitchell et al., 2023): rewrites lower the log-prob of model text more than that of human text."""

import numpy as np

from detectors.methods.base import Detector, mean_over_rewrites
from detectors.needs import Floats, Need, Statistic

# A smaller spread is rounding noise among identical rewrites.
LEAST_SPREAD = 1e-6


class Discrepancy(Detector):
    """The unnormalised score, written beside `detectgpt`."""

    name = "discrepancy"

    def needs(self) -> tuple[Need, ...]:
        return Need(Statistic.LOG_PROB, self.model), Need(Statistic.LOG_PROB, self.model, of_rewrites=True)

    def score(self, *features: Floats) -> Floats:
        original, rewrites = features
        return original - mean_over_rewrites(rewrites)


class DetectGPT(Discrepancy):
    name = "detectgpt"
    undefined = "zero_spread"

    def score(self, *features: Floats) -> Floats:
        rewrites = features[1]
        squares = np.nansum((rewrites - mean_over_rewrites(rewrites)[:, None]) ** 2, axis=1)
        spread = np.sqrt(squares / (np.isfinite(rewrites).sum(axis=1) - 1))
        return super().score(*features) / np.where(spread > LEAST_SPREAD, spread, np.nan)

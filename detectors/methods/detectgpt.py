"""DetectGPT (Mitchell et al., 2023): rewrites lower the log-prob of model text more than that of human text."""

import numpy as np

from detectors.methods.base import Detector, mean_over_rewrites
from detectors.needs import OF_SPANS, Floats, Need, Statistic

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
        discrepancy = super().score(*features[:2])
        spread = np.sqrt(self.variance(discrepancy, *features[1:]))
        return discrepancy / np.where(spread > LEAST_SPREAD, spread, np.nan)

    def variance(self, discrepancy: Floats, rewrites: Floats, *_: Floats) -> Floats:
        squares = np.nansum((rewrites - mean_over_rewrites(rewrites)[:, None]) ** 2, axis=1)
        return squares / (np.isfinite(rewrites).sum(axis=1) - 1)


class DetectGPTBySpans(DetectGPT):
    """The same score from far fewer rewrites, for adaptive K.

    At a small K most of the error is in the spread. But a rewrite's discrepancy is a sum over M nearly independent
    spans, so its variance is M times theirs, and K rewrites hold K x M spans. With one span this is the usual formula.
    """

    def needs(self) -> tuple[Need, ...]:
        return *super().needs(), *(Need(statistic, self.model, of_rewrites=True) for statistic in OF_SPANS)

    def variance(self, discrepancy: Floats, rewrites: Floats, *of_spans: Floats) -> Floats:
        spans, squares = map(mean_over_rewrites, of_spans)
        count = np.isfinite(rewrites).sum(axis=1)
        return count * (squares - discrepancy**2 / spans) / (count - 1 / spans)

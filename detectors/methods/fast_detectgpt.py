"""Fast-DetectGPT (Bao et al., 2024): DetectGPT's curvature, taken over next-token alternatives in closed form."""

import numpy as np

from detectors.methods.base import Detector
from detectors.needs import Floats, Need, Statistic


class FastDetectGPT(Detector):
    name = "fast_detectgpt"
    undefined = "zero_spread"

    def needs(self) -> tuple[Need, ...]:
        return (
            Need(Statistic.PREDICTED, self.model),
            Need(Statistic.LOG_PROB, self.model),
            Need(Statistic.EXPECTED, self.model, self.reference),
            Need(Statistic.VARIANCE, self.model, self.reference),
        )

    def score(self, *features: Floats) -> Floats:
        tokens, log_prob, expected, variance = features
        return (log_prob - expected) * np.sqrt(tokens / variance)

"""The stacking ensemble's probability of machine text, which the `Assemble` stage works out from its members."""

from detectors.methods.base import Detector
from detectors.needs import Floats, Need, Statistic

PROBABILITY = Need(Statistic.ENSEMBLE, "")


class Ensemble(Detector):
    name = "ensemble"

    def needs(self) -> tuple[Need, ...]:
        return (PROBABILITY,)

    def score(self, *features: Floats) -> Floats:
        return features[0]

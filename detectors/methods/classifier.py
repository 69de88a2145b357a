"""A supervised detector: the probability that a sequence classifier gives its machine class."""

from detectors.methods.base import Detector
from detectors.needs import Floats, Need, Statistic


class Classifier(Detector):
    name = "classifier"

    def needs(self) -> tuple[Need, ...]:
        return (Need(Statistic.MACHINE_PROBABILITY, self.model),)

    def score(self, *features: Floats) -> Floats:
        return features[0]

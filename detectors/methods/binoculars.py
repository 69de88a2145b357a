"""Binoculars (Hans et al., 2024): log-perplexity, relative to how much one model surprises another."""

from detectors.errors import InputError
from detectors.methods.base import Detector
from detectors.needs import Floats, Need, Statistic


class Binoculars(Detector):
    name = "binoculars"

    def needs(self) -> tuple[Need, ...]:
        if not self.reference:
            raise InputError(
                "binoculars needs a pair of models, such as --scorer HuggingFaceTB/SmolLM2-135M-Instruct "
                "--reference HuggingFaceTB/SmolLM2-135M."
            )
        return Need(Statistic.LOG_PROB, self.model), Need(Statistic.CROSS_ENTROPY, self.model, self.reference)

    def score(self, *features: Floats) -> Floats:
        log_prob, cross_entropy = features
        return log_prob / cross_entropy

"""DetectLLM's two log-rank ratios (Su et al., 2023)."""

from detectors.methods.base import Detector, mean_over_rewrites
from detectors.needs import Floats, Need, Statistic


class LRR(Detector):
    """Log-likelihood to log-rank ratio."""

    name = "lrr"
    undefined = "all_ranks_one"

    def needs(self) -> tuple[Need, ...]:
        return Need(Statistic.LOG_PROB, self.model), Need(Statistic.LOG_RANK, self.model)

    def score(self, *features: Floats) -> Floats:
        log_prob, log_rank = features
        return -log_prob / log_rank


class NPR(Detector):
    """Normalised perturbed log-rank."""

    name = "npr"
    undefined = "all_ranks_one"

    def needs(self) -> tuple[Need, ...]:
        return Need(Statistic.LOG_RANK, self.model), Need(Statistic.LOG_RANK, self.model, of_rewrites=True)

    def score(self, *features: Floats) -> Floats:
        original, rewrites = features
        return mean_over_rewrites(rewrites) / original

"""The contract of a detector."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from detectors.needs import Floats, Need


@dataclass(frozen=True)
class Detector(ABC):
    """A formula over features. It holds no weights, and a higher score always means machine."""

    name: ClassVar[str]
    undefined: ClassVar[str] = "undefined_score"  # the status of a row whose features give no finite score

    model: str
    reference: str | None = None

    @abstractmethod
    def needs(self) -> tuple[Need, ...]: ...

    @abstractmethod
    def score(self, *features: Floats) -> Floats:
        """One score a document, from the features in the order of `needs`. NaN stands for a missing value."""


def evaluate(detector: Detector, features: Sequence[Floats]) -> Floats:
    """The detector's scores, with NaN wherever its formula is undefined."""
    with np.errstate(all="ignore"):
        scores = detector.score(*features)
    return np.where(np.isfinite(scores), scores, np.nan)


def mean_over_rewrites(values: Floats) -> Floats:
    """Row means that skip NaN. Unlike `np.nanmean`, it does not warn of a document without rewrites."""
    return np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1)

"""The scores of known human texts, and of machine texts if there are any: thresholds and probabilities follow.

The scores themselves are stored, in `calibration.json`, so that any false-positive rate can be asked for later.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import bdtr

from detectors.errors import InputError, first_line
from detectors.needs import Floats
from detectors.options import flag

FORMAT_VERSION = 1
FILE = "calibration.json"
DEFAULT_FPR = 0.01
LEAST_WORDS = 50  # in a text that gets a verdict
LEAST_MACHINE_TEXTS = 30
RISK = 0.05  # that a bin's true false-positive rate is above the one asked for
MOST_BINS = 4
STURDY = 2.11  # times `texts_needed`, a bin's threshold is its third-highest score
TAIL = 0.05  # of the human scores, from which the weight of their tail is read
ASSUMED_GAP = 2.0  # without machine texts: the standard deviations by which they are taken to score higher


def texts_needed(fpr: float) -> int:
    """To hold the rate with 95% confidence."""
    return math.ceil(math.log(RISK) / math.log1p(-fpr))


@dataclass(frozen=True)
class Sample:
    words: np.ndarray
    scores: Floats

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True)
class Thresholds:
    """A document is flagged if its score is above the threshold for its length."""

    edges: np.ndarray  # the words at which each bin but the first begins
    values: Floats
    longest: float  # the words of a typical text in the last bin
    growth: float  # of the threshold beyond that, with the log of the length

    def at(self, words: np.ndarray) -> Floats:
        beyond = np.log(np.maximum(words / self.longest, 1))
        return self.values[np.searchsorted(self.edges, words, side="right")] + self.growth * beyond


@dataclass(frozen=True)
class Calibration:
    score: dict[str, Any]  # what was scored, and how
    languages: list[str]
    fpr: float  # unless another is asked for
    human: Sample
    machine: Sample  # may be empty
    probability: tuple[float, float]  # slope and intercept of the log-odds, if both classes are equally likely

    @classmethod
    def fit(
        cls, score: dict[str, Any], languages: list[str], fpr: float, human: Sample, machine: Sample
    ) -> "Calibration":
        from detectors.ensemble.heads import line_through

        if not human.scores.std() > 0:
            raise InputError("The human texts all have the same score, so no threshold can be set.")
        slope = ASSUMED_GAP / human.scores.std()
        intercept = -slope * human.scores.mean() - ASSUMED_GAP**2 / 2
        if len(machine):
            scores = np.concatenate([human.scores, machine.scores])
            slope, intercept = line_through(scores, np.arange(len(scores)) >= len(human))
            if slope <= 0:
                raise InputError("The machine texts score no higher than the human ones. Are the labels swapped?")
        return cls(score, languages, fpr, human, machine, (float(slope), float(intercept)))

    @property
    def column(self) -> str:
        return f"score_{self.score['detectors']}"

    def thresholds(self, fpr: float) -> Thresholds:
        """Conformal, by length. Texts too few for 95% confidence give their top score, which holds on average."""
        words, scores = self.human.words, self.human.scores
        if (len(scores) + 1) * fpr < 1:
            raise InputError(
                f"--fpr {fpr:g} is finer than {len(scores):,} human texts can show. Calibrate on {texts_needed(fpr):,} "
                "or more."
            )
        edges = _bin_edges(words, texts_needed(fpr))
        bins = np.searchsorted(edges, words, side="right")
        values = []
        for index in range(len(edges) + 1):
            descending = np.sort(scores[bins == index])[::-1]
            values.append(
                descending[max((bdtr(np.arange(len(descending)), len(descending), fpr) <= RISK).sum(), 1) - 1]
            )
        # A cascade's long human pages score low because its gates stop them early. Those of a new source may get
        # through, and then score like shorter texts. The first bin is no guide, being wild.
        if self.score.get("tiers") == "cascade" and len(values) > 2:
            values[-1] = max(values[-2:])

        # A page as long as k calibration texts has k times their chances. Under an exponential tail that costs its
        # scale times log k, of which an ensemble's score has already paid one. Other scores are means, and pay nothing.
        cutoff = np.quantile(scores, 1 - TAIL)
        growth = max((scores[scores >= cutoff] - cutoff).mean() - 1, 0) if "ensemble" in self.score else 0
        return Thresholds(edges, np.array(values), float(np.median(words[bins == len(edges)])), growth)

    def check_fits(self, score: Mapping[str, Any]) -> None:
        for name, value in score.items():
            if self.score.get(name) != value:
                made = "another ensemble" if name == "ensemble" else f"{flag(name)} {self.score.get(name)}, not {value}"
                made = "other revisions of the models" if name == "revisions" else made
                raise InputError(f"The calibration was made with {made}. Run `calibrate` with this job's settings.")

    @cached_property
    def digest(self) -> str:
        return hashlib.sha1(self.to_bytes()).hexdigest()

    def to_bytes(self) -> bytes:
        def plain(value: Any) -> Any:
            return vars(value) if isinstance(value, Sample) else value.tolist()

        stored = {"format_version": FORMAT_VERSION} | {name: getattr(self, name) for name in self.__dataclass_fields__}
        return json.dumps(stored, default=plain, separators=(",", ":")).encode() + b"\n"

    @classmethod
    def from_bytes(cls, content: bytes) -> "Calibration":
        stored = json.loads(content)
        if (version := stored.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(f"it was written by a newer curvescan (format {version})")
        for name in ("human", "machine"):
            stored[name] = Sample(np.array(stored[name]["words"], int), np.array(stored[name]["scores"], float))
        return cls(**stored)

    @classmethod
    def load(cls, folder: str | Path) -> "Calibration":
        try:
            return cls.from_bytes((Path(folder).expanduser() / FILE).read_bytes())
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"--calibration {folder} is not a usable output of `calibrate`: {first_line(error)}"
            ) from error


def _bin_edges(words: np.ndarray, needed: int) -> np.ndarray:
    """The shortest texts score the most wildly, so their bin is small. The rest are split evenly.

    Where the texts suffice, no bin is so small that one or two mislabelled texts set its threshold.
    """
    ordered = np.sort(words)
    size = max(needed, min(math.ceil(STURDY * needed), len(words) // MOST_BINS), len(words) // 8)
    shortest = np.searchsorted(ordered, ordered[min(size, len(words)) - 1], side="right")
    for count in range(MOST_BINS - 1, 0, -1) if shortest < len(words) else ():
        edges = np.unique(ordered[shortest + (len(words) - shortest) * np.arange(count) // count])
        if np.diff([*np.searchsorted(ordered, edges), len(words)]).min() >= needed:
            return edges
    return ordered[:0]

"""What a detector asks of the models."""

from dataclasses import astuple, dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ids = NDArray[np.int64]  # of tokens


class Statistic(StrEnum):
    """A number for each text. p is the scorer's next-token distribution and q the reference's, or p without one."""

    # Counts.
    LENGTH = "length"  # tokens read
    PREDICTED = "predicted"  # tokens predicted: the first of each window is context only
    # Means over the predicted tokens.
    LOG_PROB = "log_prob"
    RANK = "rank"  # 1 for the likeliest token
    LOG_RANK = "log_rank"
    ENTROPY = "entropy"
    EXPECTED = "expected"  # mean of log p under q
    VARIANCE = "variance"  # variance of log p under q
    CROSS_ENTROPY = "cross_entropy"  # minus EXPECTED, also counting the position after the last token
    MACHINE_PROBABILITY = "machine_probability"  # of a classifier
    # Not numbers.
    HIDDEN = "hidden"  # the mean output of one of the scorer's layers
    SUMMARY = "summary"  # an encoder's summary token
    NGRAMS = "ngrams"  # hash buckets
    TRACE = "trace"  # each token's place and log-prob
    # Of each predicted token, from the vocabulary alone.
    TOKEN = "token"  # its id
    TOKEN_KIND = "token_kind"  # see `token_kind`
    # Of a rewrite, from its traces and the original's: see `detectors.spans`.
    SPANS = "spans"  # how many it has
    SPAN_SQUARES = "span_squares"  # the sum of their squared effects


COUNTS = (Statistic.LENGTH, Statistic.PREDICTED)
OF_THE_VOCABULARY = (Statistic.TOKEN, Statistic.TOKEN_KIND)
VECTORS = (Statistic.HIDDEN, Statistic.SUMMARY)
OF_SPANS = (Statistic.SPANS, Statistic.SPAN_SQUARES)
TOKEN_KINDS, STOP = 9, 6


def token_kind(piece: str) -> int:
    """Space; a word's start or its rest, in lower case or not; digits; a stop; a comma; anything else."""
    bare = piece.lstrip("Ġ▁")
    if bare.isalpha():
        return 1 + (bare == piece) + 2 * (not bare.islower())
    return 0 if not bare else 5 if bare.isdigit() else STOP if bare[-1] in ".?!" else 7 if bare == "," else 8


@dataclass(frozen=True)
class Need:
    """One feature: a value for each document, or with `of_rewrites` a row of values, one for each rewrite."""

    statistic: Statistic
    model: str
    reference: str | None = None
    of_rewrites: bool = False
    layer: int = 0  # of `HIDDEN`, from 1
    by_token: bool = False  # the value at each token, in place of their mean

    @property
    def column(self) -> str:
        """The working column that holds it between stages."""
        return "." + "|".join(map(str, astuple(self)))

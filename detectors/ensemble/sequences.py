"""The features of the `sequence` member: a row for each token, with its statistics and its place in the text.

A surprising comma says more than a surprising name, and a word's second use less than its first. Of the token itself
a row holds only its kind and the log of its id, a rough measure of rarity: little from which to learn a topic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.ensemble.token_features import coldness, preference
from detectors.needs import STOP, TOKEN_KINDS, Floats

STANDARD_LOG_PROB = 4  # the column of a token's log-prob, in deviations from what the model expects
LOG_FLOOR = 0.005  # a head reads each unit's mean over the tokens, and the log of that plus this, which gives it ratios


@dataclass(frozen=True)
class Sequences:
    """A matrix with a block of rows for each text. It is indexed by text."""

    tokens: NDArray[np.float32]
    lengths: NDArray[np.int64]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.lengths), self.tokens.shape[1]

    @property
    def starts(self) -> NDArray[np.int64]:
        return self.lengths.cumsum() - self.lengths

    def __getitem__(self, texts: Any) -> "Sequences":
        starts, lengths = self.starts[texts], self.lengths[texts]
        blocks = (self.tokens[start : start + length] for start, length in zip(starts, lengths, strict=True))
        return Sequences(np.concatenate([self.tokens[:0], *blocks]), lengths)


def token_rows(lengths: NDArray[np.int64], ids: Floats, kinds: Floats, *statistics: Floats) -> NDArray[np.float32]:
    """Of texts laid end to end, from the second predicted token of each. A column has a spread of about 1."""
    log_prob, log_rank, entropy, variance, *of_scorer = statistics
    surprise = [
        np.maximum(log_prob, -14) / 3 + 1,
        log_rank / 2 - 1,
        entropy / 2 - 1.5,
        np.sqrt(variance) - 2,
        coldness(*statistics),
    ]
    if of_scorer:
        _, own_entropy, expected = of_scorer
        divergence = (-expected - entropy).clip(0, 3)
        surprise += [1.5 * preference(*statistics), 2 * (own_entropy - entropy), 3 * divergence]
    with_previous = np.array([*surprise, *(kinds == np.arange(TOKEN_KINDS)[:, None])], np.float32)
    owners, places = np.repeat(np.arange(len(lengths)), lengths), np.arange(len(ids))
    numbers = places - (lengths.cumsum() - lengths)[owners]  # within the text
    opens_sentence = (numbers == 1) | (np.roll(kinds, 1) == STOP)
    in_sentence = np.log1p(places - np.maximum.accumulate(places * opens_sentence))
    base = int(ids.max()) + 2
    words = owners * base + ids.astype(np.int64)
    place = [
        np.minimum(numbers, 100) / 50 - 1,
        in_sentence - 2.3,
        3 * (in_sentence - 3) * (kinds == STOP),  # the sentence's length, at its end
        np.log(ids + 50) / 1.5 - 4.5,  # vocabularies list the commonest pieces first
        _seen_before(words),
        _seen_before(words * base + np.where(numbers, np.roll(ids, 1).astype(np.int64), base - 1)),  # the pair
    ]
    return np.vstack([with_previous, np.roll(with_previous, 1, 1), *place], dtype=np.float32).T[numbers > 0]


def _seen_before(values: np.ndarray) -> np.ndarray:
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    return firsts[which] < np.arange(len(values))

"""The features of the `sequence` member: a row for each token, with its statistics and its place in the text.

A surprising comma says more than a surprising name, and a word's second use less than its first. The rows say what kind
of token it is and how common, but never which, so a head cannot learn a topic from them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.needs import TOKEN_KINDS, Floats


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
        lengths = self.lengths[texts]
        shifts = self.starts[texts] - (lengths.cumsum() - lengths)
        return Sequences(self.tokens[np.arange(lengths.sum()) + shifts.repeat(lengths)], lengths)


def token_rows(ids: Floats, kinds: Floats, *statistics: Floats) -> NDArray[np.float32]:
    """Of one text, from its second predicted token on. Each column is scaled to a spread of about 1."""
    log_prob, log_rank, entropy, variance, *of_scorer = statistics
    surprise = [
        np.maximum(log_prob, -14) / 3 + 1,
        log_rank / 2 - 1,
        entropy / 2 - 1.5,
        np.sqrt(variance) - 2,
        ((log_prob + entropy) / np.sqrt(variance + 0.1)).clip(-6, 2),
    ]
    if of_scorer:
        own_log_prob, own_entropy, expected = of_scorer
        divergence = (-expected - entropy).clip(0, 3)
        surprise += [1.5 * (own_log_prob - log_prob).clip(-4, 4), 2 * (own_entropy - entropy), 3 * divergence]
    with_previous = np.array([*surprise, *(kinds == np.arange(TOKEN_KINDS)[:, None])], np.float32)
    place = [
        np.minimum(np.arange(1, len(ids)), 100) / 50 - 1,
        np.log(ids[1:] + 50) / 1.5 - 4.5,  # vocabularies list the commonest pieces first
        _seen_before(ids)[1:],
        _seen_before(ids[1:] + 1j * ids[:-1]),  # the pair
    ]
    return np.vstack([with_previous[:, 1:], with_previous[:, :-1], *place], dtype=np.float32).T


def _seen_before(values: np.ndarray) -> np.ndarray:
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    return firsts[which] < np.arange(len(values))

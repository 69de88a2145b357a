"""From the scores of a document's passages to its own, and back to the passages that earned it.

Every run of consecutive passages is a suspect. Its evidence is its mean log-odds, less the log of the number of such
runs that the document has room for: a long page gives more chances of a false alarm, and must pay for them. The
document's score is the strongest evidence, so a text that is machine-written throughout scores its plain mean.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from detectors.needs import Floats

Offsets = NDArray[np.integer]  # where each document's passages begin, with one more for the end


def document_scores(scores: Floats, offsets: Offsets) -> Floats:
    """Every document must have a passage."""
    best = np.full(len(scores), -np.inf)
    for _, evidence in _runs(scores, offsets):
        best = np.maximum(best, evidence)
    return np.maximum.reduceat(best, offsets[:-1]) if len(scores) else best


def flagged_passages(scores: Floats, offsets: Offsets, thresholds: Floats) -> NDArray[np.bool_]:
    """Those that look machine-written themselves, in a run whose evidence is above its document's threshold."""
    bars, cover = np.repeat(thresholds, np.diff(offsets)), np.zeros(len(scores) + 1, int)
    for lengths, evidence in _runs(scores, offsets):
        starts = np.flatnonzero(evidence > bars)
        np.add.at(cover, starts, 1)
        np.add.at(cover, starts + lengths[starts], -1)
    return (cover.cumsum()[:-1] > 0) & (scores > np.minimum(bars, 0))


def passages_to_show(scores: Floats, offsets: Offsets, thresholds: Floats) -> NDArray[np.bool_]:
    """The flagged passages, without faint ones that a strong passage elsewhere has carried over the threshold.

    An unbroken stretch stays if its log-odds add up to the log of the document's passages, or if none there has more.
    """
    counts, flagged = np.diff(offsets), flagged_passages(scores, offsets, thresholds)
    if not flagged.any():
        return flagged
    begins = ~(flagged & np.roll(flagged, 1))
    begins[offsets[:-1]] = True
    stretches, surplus = begins.cumsum(), scores - np.repeat(np.minimum(thresholds, 0), counts)
    weights = np.bincount(stretches, surplus * flagged)[stretches]
    enough = np.minimum(np.maximum.reduceat(weights, offsets[:-1]), np.log(counts))
    return flagged & (weights >= np.repeat(enough, counts))


def _runs(scores: Floats, offsets: Offsets) -> Iterator[tuple[NDArray[np.integer], Floats]]:
    """For lengths 1, 2, 4 and so on up to the whole: the length and the evidence of the run from each passage."""
    counts = np.diff(offsets)
    own_count, own_end = np.repeat(counts, counts), np.repeat(offsets[1:], counts)
    # Whole numbers add up exactly, so a score does not depend on the documents beside it.
    totals, starts = np.append(0, np.round(scores * 2**20).astype(np.int64).cumsum()), np.arange(len(scores))
    for power in range(int(counts.max(initial=1) - 1).bit_length() + 1):
        lengths = np.minimum(1 << power, own_count)
        means = (totals[np.minimum(starts + lengths, own_end)] - totals[starts]) / 2**20 / lengths
        yield lengths, np.where(starts + lengths <= own_end, means - np.log(own_count / lengths), -np.inf)

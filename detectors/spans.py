"""Splits a rewrite's change in log-prob among its spans, whose scatter tells the spread of all rewrites."""

from collections.abc import Sequence

import numpy as np

from detectors.needs import Floats
from detectors.rewriting import Cuts

# (2, predicted tokens) of one window: the character at which each token starts, and its log-prob.
Trace = Floats


def span_effects(originals: Sequence[Trace], rewrites: Sequence[Trace], cuts: Sequence[Cuts]) -> Floats:
    """What each span adds to the discrepancy of one rewrite, over the windows of a document. They sum to it.

    A span answers for the text from its own start to that of the next. Log-probs are taken relative to the
    original's mean, so that a fill with more tokens is not charged for their number.
    """
    before, after = (np.concatenate([trace[1] for trace in traces]) for traces in (originals, rewrites))
    if not (len(before) and len(after)):
        return np.full(1, np.nan)
    mean = before.mean()

    def stretches(trace: Trace, starts: Sequence[int]) -> Floats:
        span = np.searchsorted(starts[1:], trace[0], side="right")
        return np.bincount(span, trace[1] - mean, len(starts)).astype(np.float64)

    effects = [
        stretches(original, old) - stretches(rewrite, new)
        for original, rewrite, (old, new) in zip(originals, rewrites, cuts, strict=True)
        if old
    ]
    return np.concatenate(effects) / len(after)

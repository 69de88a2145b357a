"""Hashed words and word pairs: a feature that needs no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detectors.needs import Need, Statistic

NGRAM_MODEL = "(n-grams)"  # stands where other needs name a model
BUCKETS = 1 << 18
_WORD_OR_MARK = r"\w+|[^\w\s]"


class NgramHasher:
    """Fitted ensembles depend on every setting here."""

    def __init__(self) -> None:
        from sklearn.feature_extraction.text import HashingVectorizer

        self.vectorizer = HashingVectorizer(
            n_features=BUCKETS, ngram_range=(1, 2), token_pattern=_WORD_OR_MARK, alternate_sign=False, norm=None
        )

    def measure(self, texts: Sequence[str], needs: Sequence[Need]) -> dict[Need, Any]:
        buckets, words = [], np.zeros(0)
        if texts:
            counts = self.vectorizer.transform(texts)
            buckets, words = np.split(counts.indices, counts.indptr[1:-1]), np.ceil(counts.sum(axis=1).A1 / 2)
        return {need: buckets if need.statistic == Statistic.NGRAMS else words for need in needs}

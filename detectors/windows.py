"""Cuts a text into windows that fit a model's context."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

T = TypeVar("T")

FILL = 0.9  # of the limit, in a text that must be cut: a rewrite may be a little longer than its window
SLAB_WINDOWS = 32  # characters tokenised at once, for each token of a window; no vocabulary averages longer tokens
_WORD_END = re.compile(r"\S\s")
_WORD_SEARCH = 24  # characters that a cut may move to reach the end of a word


@dataclass(frozen=True)
class Windowing:
    token_starts: Callable[[list[str]], Iterator[list[int]]]  # of each text in turn
    tokens: int
    most: int  # windows; 0 for no limit

    def split(self, texts: Sequence[str]) -> list[list[str]]:
        """Each text's windows, in order. Together they are the whole text, unless there would be more than `most`."""
        # No token is shorter than a byte, so a short text need not be tokenised.
        slabs = [[] if len(text.encode()) < self.tokens else self._slabs(text) for text in texts]
        starts = self.token_starts(list(itertools.chain(*slabs)))
        return [
            spread([window for slab in own for window in self._cut(slab, next(starts))], self.most) or [text]
            for text, own in zip(texts, slabs, strict=True)
        ]

    def _slabs(self, text: str) -> list[str]:
        count = math.ceil(len(text) / (self.tokens * SLAB_WINDOWS))
        cuts = _at_words(text, [len(text) * slab // count for slab in range(count + 1)])
        return [text[start:stop] for start, stop in spread(list(itertools.pairwise(cuts)), self.most)]

    def _cut(self, text: str, starts: list[int]) -> list[str]:
        if len(starts) <= self.tokens:
            return [text]
        count = math.ceil(len(starts) / (self.tokens * FILL))
        cuts = [0, *(starts[len(starts) * window // count] for window in range(1, count)), len(text)]
        return [text[start:stop] for start, stop in itertools.pairwise(_at_words(text, cuts))]


def spread(items: Sequence[T], most: int) -> list[T]:
    """All the items, or of more than `most` (unless that is 0) an even choice from the first to the last."""
    if not most or len(items) <= most:
        return list(items)
    return [items[index] for index in np.linspace(0, len(items) - 1, most).round().astype(int)]


def _at_words(text: str, cuts: list[int]) -> list[int]:
    """Move the inner cuts forward to the end of a word, if one is near."""
    ends = (_WORD_END.search(text, max(cut - 1, 0), cut + _WORD_SEARCH) for cut in cuts[1:-1])
    moved = (end.start() + 1 if end else cut for end, cut in zip(ends, cuts[1:-1], strict=True))
    return sorted({cuts[0], *moved, cuts[-1]})


def estimated_token_starts(texts: Sequence[str]) -> Iterator[list[int]]:
    """For a model whose tokenizer is out of reach. It errs towards too many tokens."""
    for text in texts:
        pieces = re.finditer(r" ?[A-Za-z]{1,5}|.", text, re.DOTALL)
        yield [piece.start() for piece in pieces for _ in range(len(piece.group()[-1].encode()))]

"""Cuts a text into the short passages that an ensemble scores one by one."""

import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectors.normalising import INVISIBLE
from detectors.windows import spread

PASSAGE_WORDS = 120
CHARACTERS_A_WORD = 20  # a passage is read up to so many, which bounds the cost of text without spaces

_LETTER, _SPACE, _NOTHING = range(3)
_KINDS = np.zeros(sys.maxunicode + 1, np.uint8)
_KINDS[[code for code in range(0x3001) if chr(code).isspace()]] = _SPACE
_KINDS[[*map(ord, INVISIBLE + "*#")]] = _NOTHING  # as normalising drops them, they must not move a cut


class Passage(NamedTuple):
    start: int
    end: int


def word_starts(text: str) -> NDArray[np.int64]:
    kinds = _KINDS.take(np.frombuffer(f" {text}".encode("utf-32-le"), np.uint32))
    if kinds.max() < _NOTHING:
        return np.flatnonzero(kinds[1:] < kinds[:-1])
    seen = np.flatnonzero(kinds < _NOTHING)
    return seen[1:][kinds[seen[1:]] < kinds[seen[:-1]]] - 1


def cut(text: str, starts: NDArray[np.int64], words: int, most: int = 0) -> list[Passage]:
    """Equal passages of about `words` words. Of more than `most`, an even spread."""
    count = max(round(len(starts) / words), 1)

    def edge(index: int) -> int:
        return 0 if index == 0 else len(text) if index == count else int(starts[len(starts) * index // count])

    return [Passage(edge(index), edge(index + 1)) for index in spread(range(count), most)]

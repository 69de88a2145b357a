"""The first stage of a run with verdicts: each text's length and language, and its passages for an ensemble."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.calibration import LEAST_WORDS
from detectors.languages import load_identifier
from detectors.normalising import normalise
from detectors.passages import CHARACTERS_A_WORD, cut, word_starts
from detectors.stages.base import PASSAGES, TEXT, Stage, Transform
from detectors.stages.split import decode

SURVEY = pa.schema({"n_chars": pa.int64(), "n_words": pa.int64(), "detected_language": pa.string()})
MOST_PADDING = 20  # times its length, in spaces and invisible characters, that a passage is read through
_PASSAGE = pa.struct({"start": pa.int64(), "end": pa.int64(), "text": pa.large_string(), "fault": pa.string()})


def is_foreign(surveyed: pa.Table, languages: Sequence[str]) -> np.ndarray:
    """The language of a short text is a guess. Characters count, as text without spaces is one word however long."""
    known = pc.is_in(surveyed["detected_language"], pa.array(languages, pa.string()))
    return ~np.array(known, bool) & (surveyed["n_chars"].fill_null(0).to_numpy() >= 2 * LEAST_WORDS - 1)


@dataclass(frozen=True)
class Cutter:
    words: int  # in a passage; 0 for the whole text as it is
    most: int

    def passages(self, text: str, starts: np.ndarray) -> list[tuple[int, int, str, None]]:
        if not self.words:
            return [(0, len(text), text, None)]
        read = (self._read(text, *passage) for passage in cut(text, starts, self.words, self.most))
        return [(start, end, plain, None) for start, end, plain in read if plain]

    def _read(self, text: str, start: int, end: int) -> tuple[int, int, str]:
        """A passage that is too long even without its padding is cut short."""
        longest = self.words * CHARACTERS_A_WORD
        if end - start <= MOST_PADDING * longest and len(plain := normalise(text[start:end])) <= longest:
            return start, end, plain
        return start, min(end, start + longest), normalise(text[start : min(end, start + longest)])


@dataclass(frozen=True)
class Survey(Stage):
    cutter: Cutter | None

    def load(self) -> Transform:
        return partial(self._survey, load_identifier())

    def _survey(self, identify: Callable[[str], str], table: pa.Table) -> pa.Table:
        rows, passages = [], []
        for raw in table[TEXT].cast(pa.large_binary()).to_pylist():
            text, fault = decode(raw)
            starts = word_starts(text)
            rows.append((len(text), len(starts), None if fault else identify(text)))
            # A text that cannot be read gets one passage, which carries the reason.
            found: list[Any] = self.cutter.passages(text, starts) if self.cutter and not fault else []
            passages.append(found or [(0, 0, None, fault or "empty_text")])
        for field, values in zip(SURVEY, pa.array(rows, pa.struct(SURVEY)).flatten(), strict=True):
            table = table.append_column(field, values)
        return table.append_column(PASSAGES, pa.array(passages, pa.list_(_PASSAGE))) if self.cutter else table

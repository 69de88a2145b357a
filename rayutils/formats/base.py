"""The contract of an input format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayutils.storage import Location

READ_ROWS = 256


class Unreadable(OSError):
    """With the cause, for the user."""


@dataclass(frozen=True)
class Dialect:
    """How to read the formats that do not describe themselves."""

    text_column: str = "text"  # by which a header is known, and what a text file's content is called
    delimiter: str | None = None
    encoding: str | None = None


class Outline(NamedTuple):
    schema: pa.Schema
    group_rows: tuple[int, ...]  # a group can be read without those before it
    group_bytes: tuple[int, ...]  # of the heaviest column, decompressed


@dataclass(frozen=True)
class Format(ABC):
    location: Location
    dialect: Dialect

    @abstractmethod
    def outline(self) -> Outline: ...

    @abstractmethod
    def batches(self, groups: range, schema: pa.Schema, skip: int) -> Iterator[pa.RecordBatch]:
        """The schema's columns of these groups, from their row `skip` on."""

    @abstractmethod
    def copy_rows(self, kept: np.ndarray, target: Location) -> None:
        """Write the file again in its own format, with the rows of a mask."""

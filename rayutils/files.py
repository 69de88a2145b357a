"""What is known of each input file before it is read: its version, columns and size."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar
from urllib.parse import unquote

import pyarrow as pa

from rayutils.errors import cause
from rayutils.finding import find_files
from rayutils.formats import Dialect, Format, Parquet, format_named
from rayutils.formats.base import Outline
from rayutils.storage import Location

T = TypeVar("T")
R = TypeVar("R")

READ_ERRORS = (OSError, pa.ArrowException, UnicodeError)
STORE_REQUESTS = 16  # at once
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class InputFile:
    format: Format
    version: str  # changes when the file does
    outline: Outline
    partitions: dict[str, str | None]  # from Hive folders

    @property
    def path(self) -> str:
        return self.format.location.uri

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.outline.schema, *((key, pa.string()) for key in self.partitions)])

    @cached_property
    def rows(self) -> int:
        return sum(self.outline.group_rows)

    @cached_property
    def row_bytes(self) -> float:
        return sum(self.outline.group_bytes) / max(self.rows, 1)


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    unreadable: dict[str, str]  # path, cause
    ignored: list[str]


def list_inputs(
    inputs: Sequence[str],
    exclude: Location | None = None,
    dialect: Dialect | None = None,
    known: Mapping[tuple[str, str], Outline] | None = None,
) -> Listing:
    """`known` holds earlier outlines by path and version, which spares reading those files again."""
    found = find_files(inputs, exclude)
    locations = sorted(found.files)
    described = map_files(lambda each: describe(each, dialect or Dialect(), known or {}), locations, locations)
    failed = {each.uri: file for each, file in zip(locations, described, strict=True) if isinstance(file, str)}
    return Listing([file for file in described if not isinstance(file, str)], found.unreadable | failed, found.ignored)


def describe(location: Location, dialect: Dialect, known: Mapping[tuple[str, str], Outline]) -> InputFile | str:
    """The file, or why it cannot be read. One that was named by the user and has no known ending is Parquet."""
    format = (format_named(location.name) or Parquet)(location, dialect)
    try:
        version = location.stamp()
        outline = known.get((location.uri, version)) or format.outline()
    except READ_ERRORS as error:
        return cause(error)
    pairs = (part.partition("=") for part in location.parent.path.split("/"))
    partitions = {
        unquote(key): None if value == _HIVE_NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals and unquote(key) not in outline.schema.names
    }
    return InputFile(format, version, outline, partitions)


def map_files(function: Callable[[T], R], items: Sequence[T], locations: Sequence[Location]) -> list[R]:
    """In threads, if any of the locations is in a store: there the time goes on waiting."""
    if all(location.local for location in locations):
        return list(map(function, items))
    with ThreadPoolExecutor(STORE_REQUESTS) as threads:
        return list(threads.map(function, items))

"""JSON Lines, delimited tables, and files that are one text each."""

import csv
import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import TextIO

import numpy as np

from rayutils.formats.base import Unreadable
from rayutils.formats.records import LONGEST_RECORD, Record, Records, lines_of
from rayutils.storage import Location

MOST_TITLE_LINES = 20


class JsonLines(Records):
    newline = "\n"

    def parse(self, stream: TextIO) -> Iterator[Record]:
        for number, line in enumerate(lines_of(stream), start=1):
            if line.isspace():
                continue
            try:
                values = json.loads(line, strict=False)
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", error)
                raise Unreadable(
                    f"line {number} is not one whole JSON object, as JSON Lines needs ({reason})"
                ) from error
            if not isinstance(values, dict):
                raise Unreadable(f"line {number} is a JSON {type(values).__name__}, where JSON Lines has an object")
            yield Record(values, line)


class Delimited(Records):
    """Every value is text, so that an id such as 007 stays as it is. An empty cell is null."""

    def parse(self, stream: TextIO) -> Iterator[Record]:
        lines = lines_of(stream)
        consumed: list[str] = []
        names, delimiter = self._header(lines, consumed)
        above = len(consumed)
        yield Record(None, "".join(consumed))

        def noted() -> Iterator[str]:
            for line in lines:
                consumed.append(line)
                yield line

        consumed.clear()
        csv.field_size_limit(LONGEST_RECORD)
        reader = csv.reader(noted(), delimiter=delimiter, strict=True)
        try:
            for cells in reader:
                raw = "".join(consumed)
                consumed.clear()
                if not raw.replace(delimiter, "").strip():
                    continue
                if any(names[len(cells) :]) or any(cells[len(names) :]):
                    raise csv.Error(f"it has {len(cells)} cells, and the header has {len(names)}")
                yield Record({name: cell or None for name, cell in zip(names, cells, strict=False) if name}, raw)
        except csv.Error as error:
            raise Unreadable(f"line {above + reader.line_num}: {error}. Check its quotes, and --delimiter") from error

    def _header(self, lines: Iterator[str], consumed: list[str]) -> tuple[list[str], str]:
        """The first line that names the text column. What stands above it is a title."""
        wanted = self.dialect.text_column.lower()
        for line in itertools.islice(lines, MOST_TITLE_LINES):
            consumed.append(line)
            delimiter = self.dialect.delimiter or ("\t" if ".tsv" in self.location.name.lower() else ",")
            with suppress(csv.Error):  # one column has no delimiter
                delimiter = self.dialect.delimiter or csv.Sniffer().sniff(line[:2000], ",;\t|").delimiter
            with suppress(csv.Error):
                names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
                if wanted in map(str.lower, names):
                    if repeated := [name for name in names if name and names.count(name) > 1]:
                        raise Unreadable(f"its header has several columns {repeated[0]!r}")
                    return names, delimiter
        first = "".join(consumed).strip()[:60].partition("\n")[0]
        raise Unreadable(
            f"no header names a column {wanted!r}; see --text-column, --delimiter and --encoding. It starts {first!r}"
        )


class WholeText(Records):
    def parse(self, stream: TextIO) -> Iterator[Record]:
        text = stream.read(LONGEST_RECORD)
        if len(text) == LONGEST_RECORD:
            raise Unreadable(f"it is over the limit of {LONGEST_RECORD:,} characters for one text")
        if "\0" in text:
            raise Unreadable("it holds NUL characters; name its encoding with --encoding")
        yield Record({self.dialect.text_column: text}, text)

    def copy_rows(self, kept: np.ndarray, target: Location) -> None:
        if kept.all():
            self.location.copy(target)

"""What the text formats share: they are read from the start, a record at a time, and may be compressed."""

import codecs
import io
import itertools
import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa

from rayutils.formats.base import READ_ROWS, Dialect, Format, Outline, Unreadable
from rayutils.storage import Location

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
LONGEST_RECORD = 128_000_000  # characters
_TYPES = {(bool,): pa.bool_(), (int,): pa.int64(), (float,): pa.float64(), (float, int): pa.float64()}


class Record(NamedTuple):
    values: dict[str, Any] | None  # None for a header
    raw: str  # as it stands in the file


class Records(Format):
    newline = ""  # any line ending, left as it is

    @abstractmethod
    def parse(self, stream: TextIO) -> Iterator[Record]: ...

    def outline(self) -> Outline:
        """Reads the whole file, so a bad record is found before anything is scored."""
        kinds: dict[str, set[type]] = {}
        rows = size = 0
        for values, raw in self._records():
            if values is not None:
                rows, size = rows + 1, size + len(raw)
                for name, value in values.items():
                    kinds.setdefault(name, set()).add(str if type(value) is int and abs(value) >> 63 else type(value))
        types = {name: tuple(sorted(found - {type(None)}, key=str)) for name, found in kinds.items()}
        schema = pa.schema(
            {name: _TYPES.get(found, pa.large_string()) if found else pa.null() for name, found in types.items()}
        )
        schema = schema if rows else pa.schema({self.dialect.text_column: pa.null()})
        return Outline(schema, (rows,), (size,))

    def batches(self, groups: range, schema: pa.Schema, skip: int) -> Iterator[pa.RecordBatch]:
        with closing(self._records()) as records:
            rows = itertools.islice((values for values, _ in records if values is not None), skip, None)
            while lot := list(itertools.islice(rows, READ_ROWS)):
                columns = [_column([row.get(field.name) for row in lot], field, self.dialect) for field in schema]
                yield pa.record_batch(columns, schema=schema)

    def copy_rows(self, kept: np.ndarray, target: Location) -> None:
        wanted = iter(kept)
        with target.written() as file, pa.output_stream(file, compression=self._compression) as sink:
            encode = codecs.getincrementalencoder(self.dialect.encoding or "utf-8")().encode
            for values, raw in self._records():
                if values is None or next(wanted):
                    sink.write(encode(raw))

    @property
    def _compression(self) -> str | None:
        return COMPRESSIONS.get("." + self.location.name.rpartition(".")[2].lower())

    def _records(self) -> Any:
        with self._opened() as stream:
            yield from self.parse(stream)

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        encoding = codecs.lookup(self.dialect.encoding or "utf-8").name
        with self.location.open() as stored, pa.input_stream(stored, self._compression, 4 << 20) as file:
            try:
                yield io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, newline=self.newline)
            except UnicodeError as error:
                raise Unreadable(f"it is not {encoding} text; name its encoding with --encoding ({error})") from error


def lines_of(stream: TextIO) -> Iterator[str]:
    while line := stream.readline(LONGEST_RECORD):
        if len(line) == LONGEST_RECORD:
            raise Unreadable(f"a line is over the limit of {LONGEST_RECORD:,} characters")
        yield line


def _column(values: list[Any], field: pa.Field, dialect: Dialect) -> pa.Array:
    kind = field.type
    if kind != pa.large_string():
        return pa.array([float(value) if kind == pa.float64() and value else value for value in values], kind)
    # Nested and mixed values become JSON text. In a document a lone surrogate stays invalid, and so gets a status.
    errors = "surrogatepass" if field.name.strip().lower() == dialect.text_column.lower() else "replace"
    texts = (
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values
    )
    return pa.array([text and text.encode(errors=errors) for text in texts], pa.large_binary()).view(kind)

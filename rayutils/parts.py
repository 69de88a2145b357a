"""A folder of Parquet parts, one for each finished unit. The names are the record of what is done."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from rayutils.files import InputFile, map_files
from rayutils.storage import Location
from rayutils.units import Unit

_PART = re.compile(r"part-([0-9a-f]{16})-([0-9a-f]{12})-(\d{12})-(\d{12})\.parquet")
_PLACEHOLDER = "part-empty.parquet"  # keeps a folder without rows readable


@dataclass(frozen=True, slots=True)
class Part:
    location: Location
    file_key: str
    version: str
    start: int
    stop: int

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """From a store, in one request."""
        source = self.location.uri if self.location.local else pa.BufferReader(self.location.read_bytes())
        with pq.ParquetFile(source) as file:
            return file.read(columns, use_threads=False)


def file_key(path: str) -> str:
    return hashlib.sha1(path.encode(errors="surrogateescape")).hexdigest()[:16]


def identity(path: str, version: str) -> tuple[str, str]:
    """What the names of a file's parts have in common."""
    return file_key(path), version[:12]


class PartStore:
    """Only files with a part's name are ever moved or removed. The caller makes sure that it is the only writer."""

    def __init__(self, folder: Location, set_aside: Location) -> None:
        self.folder, self.set_aside = folder, set_aside
        self._schemas: dict[str, str | None] = {}  # by part name: a digest, or None if the part is damaged
        self._has_placeholder = True

    def parts(self) -> list[Part]:
        return _parts_in(self.folder)

    def all_parts(self) -> list[Part]:
        """Each once: in a store, an interrupted move leaves a part in both places."""
        return list({part.location.name: part for part in (*_parts_in(self.set_aside), *self.parts())}.values())

    def schema(self) -> pa.Schema:
        """That of the first part."""
        first = next((part.location for part in self.parts()), self.folder / _PLACEHOLDER)
        with first.open() as file:
            return pq.read_schema(file)

    def gaps(self, files: Sequence[InputFile]) -> list[Unit]:
        """The rows of these files that no sound part holds, whatever size the units of earlier runs had."""
        stored = defaultdict(list)
        for part in self._inspected():
            if self._schemas[part.location.name]:
                stored[part.file_key, part.version].append(part)
        gaps = []
        for file in files:
            row = 0
            for part in sorted(stored[identity(file.path, file.version)], key=lambda part: part.start):
                gaps.append(Unit(file, row, part.start))
                row = part.stop
            gaps.append(Unit(file, row, file.rows))
        return [gap for gap in gaps if gap.rows > 0]

    def align(self, files: Sequence[InputFile]) -> int:
        """Leave in view the parts of these files and no others. Returns the number of rows newly set aside.

        Parts of a file's older version are removed. Those of a missing file are set aside, and return when it does.
        """
        versions, rows = dict(identity(file.path, file.version) for file in files), 0
        for part in self._inspected():
            name = part.location.name
            if part.file_key not in versions:
                rows += (part.stop - part.start) * (part.location.parent == self.folder)
                part.location.move(self.set_aside / name)
            elif versions[part.file_key] != part.version or not self._schemas[name]:
                part.location.delete()
            else:
                part.location.move(self.folder / name)
        for name in {part.location.name for part in self.parts()} & {each.name for each in self.set_aside.files()}:
            (self.set_aside / name).delete()
        return rows

    def conform(self, schema: pa.Schema, refresh: Callable[[pa.Table], pa.Table]) -> None:
        """Rewrite each part in view that has another schema, or other metadata. An interrupted call can be repeated."""
        wanted, parts = _digest(schema), [part for part in self._inspected() if part.location.parent == self.folder]

        def rewrite(part: Part) -> None:
            self._write(part.location, conformed(refresh(part.read()), schema))

        map_files(rewrite, [part for part in parts if self._schemas[part.location.name] != wanted], [self.folder])
        self._has_placeholder = not parts
        if parts:
            (self.folder / _PLACEHOLDER).delete()
        else:
            self._write(self.folder / _PLACEHOLDER, schema.empty_table())

    def commit(self, unit: Unit, table: pa.Table) -> None:
        if len(table) != unit.rows:
            raise RuntimeError(f"A unit of {unit.rows} rows came back with {len(table)}.")
        key, version = identity(unit.file.path, unit.file.version)
        self._write(self.folder / f"part-{key}-{version}-{unit.start:012}-{unit.stop:012}.parquet", table)
        if self._has_placeholder:
            self._has_placeholder = False
            (self.folder / _PLACEHOLDER).delete()

    def clear(self) -> None:
        for part in (*self.parts(), *_parts_in(self.set_aside)):
            part.location.delete()

    def _inspected(self) -> list[Part]:
        """All parts, each with its footer read once."""
        parts = self.all_parts()
        fresh = [part for part in parts if part.location.name not in self._schemas]
        digests = map_files(_schema_digest, fresh, [self.folder])
        self._schemas |= {part.location.name: digest for part, digest in zip(fresh, digests, strict=True)}
        return parts

    def _write(self, location: Location, table: pa.Table) -> None:
        # The draft lies outside the folder, since some readers take every file in it for a part.
        with location.written(draft=self.folder.parent / ".part.draft") as file:
            pq.write_table(table, file, compression="zstd")
        self._schemas.pop(location.name, None)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns and types. Those that it lacks, or holds only nulls in, are null."""

    def column(field: pa.Field) -> pa.ChunkedArray:
        if field.name not in names or table[field.name].null_count == len(table):
            return pa.nulls(len(table), field.type)
        return table[field.name].cast(field.type)

    names = set(table.column_names)
    return pa.table(list(map(column, schema)), schema=schema)


def _parts_in(folder: Location) -> list[Part]:
    matches = ((location, _PART.fullmatch(location.name)) for location in sorted(folder.files()))
    return [Part(location, match[1], match[2], int(match[3]), int(match[4])) for location, match in matches if match]


def _schema_digest(part: Part) -> str | None:
    try:
        with part.location.open() as source, pq.ParquetFile(source) as file:
            return _digest(file.schema_arrow) if file.metadata.num_rows == part.stop - part.start else None
    except pa.ArrowInvalid:
        return None


def _digest(schema: pa.Schema) -> str:
    """Parquet renames the items of lists, which is no difference."""
    described = f"{[(field.name, str(field.type)) for field in schema]} {schema.metadata or None}"
    return hashlib.sha1(described.replace("<element:", "<item:").encode()).hexdigest()

"""A folder of Parquet parts, one for each finished unit. The names are the record of what is done."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rayutils.atomic import written_atomically
from rayutils.files import InputFile
from rayutils.units import Unit

_PART = re.compile(r"part-([0-9a-f]{16})-([0-9a-f]{12})-(\d{12})-(\d{12})\.parquet")
_PLACEHOLDER = "part-empty.parquet"  # keeps a folder without rows readable


@dataclass(frozen=True)
class Part:
    path: Path
    file_key: str
    version: str
    start: int
    stop: int


def file_key(path: str) -> str:
    return hashlib.sha1(path.encode(errors="surrogateescape")).hexdigest()[:16]


class PartStore:
    """Only files with a part's name are ever moved or removed. The caller makes sure that it is the only writer."""

    def __init__(self, folder: Path, set_aside: Path) -> None:
        self.folder, self.set_aside = folder, set_aside

    def parts(self) -> list[Part]:
        return list(_parts_in(self.folder))

    def all_parts(self) -> list[Part]:
        return [*_parts_in(self.folder), *_parts_in(self.set_aside)]

    def gaps(self, files: Sequence[InputFile]) -> list[Unit]:
        """The rows of these files that no sound part holds, whatever size the units of earlier runs had."""
        stored = defaultdict(list)
        for part in self.all_parts():
            stored[part.file_key, part.version].append(part)
        gaps = []
        for file in files:
            row = 0
            for part in sorted(filter(_is_sound, stored[_identity(file)]), key=lambda part: part.start):
                gaps.append(Unit(file, row, part.start))
                row = part.stop
            gaps.append(Unit(file, row, file.rows))
        return [gap for gap in gaps if gap.rows > 0]

    def align(self, files: Sequence[InputFile], schema: pa.Schema) -> int:
        """Leave in view the parts of these files and no others. Returns the number of rows newly set aside.

        Parts of a file's older version are removed. Those of a missing file are set aside, and return when it does.
        """
        versions = dict(map(_identity, files))
        self.folder.mkdir(exist_ok=True)
        rows = 0
        for part in self.all_parts():
            if part.file_key not in versions:
                self.set_aside.mkdir(exist_ok=True)
                rows += (part.stop - part.start) * (part.path.parent == self.folder)
                part.path.replace(self.set_aside / part.path.name)
            elif versions[part.file_key] != part.version or not _is_sound(part):
                part.path.unlink()
            else:
                if not pq.read_schema(part.path).equals(schema):  # a new file has widened a column
                    with pq.ParquetFile(part.path) as stored:
                        self._write(part.path, conformed(stored.read(), schema))
                part.path.replace(self.folder / part.path.name)
        if self.parts():
            (self.folder / _PLACEHOLDER).unlink(missing_ok=True)
        else:
            self._write(self.folder / _PLACEHOLDER, schema.empty_table())
        return rows

    def commit(self, unit: Unit, table: pa.Table) -> None:
        if len(table) != unit.rows:
            raise RuntimeError(f"A unit of {unit.rows} rows came back with {len(table)}.")
        key, version = _identity(unit.file)
        self._write(self.folder / f"part-{key}-{version}-{unit.start:012}-{unit.stop:012}.parquet", table)
        (self.folder / _PLACEHOLDER).unlink(missing_ok=True)

    def clear(self) -> None:
        for part in self.all_parts():
            part.path.unlink()

    def readable_paths(self) -> list[str]:
        return [str(part.path) for part in self.parts()] or [str(self.folder / _PLACEHOLDER)]

    def _write(self, path: Path, table: pa.Table) -> None:
        # The draft lies outside the folder, since some readers take every file in it for a part.
        with written_atomically(path, draft=self.folder.with_name(".part.draft")) as file:
            pq.write_table(table, file, compression="zstd")


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns and types. Those that it lacks, or holds only nulls in, are null."""

    def column(field: pa.Field) -> pa.ChunkedArray:
        if field.name not in table.column_names or table[field.name].null_count == len(table):
            return pa.nulls(len(table), field.type)
        return table[field.name].cast(field.type)

    return pa.table(list(map(column, schema)), schema=schema)


def _identity(file: InputFile) -> tuple[str, str]:
    return file_key(file.path), file.version[:12]


def _parts_in(folder: Path) -> Iterator[Part]:
    for path in sorted(folder.glob("part-*")):
        if match := _PART.fullmatch(path.name):
            yield Part(path, match[1], match[2], int(match[3]), int(match[4]))


def _is_sound(part: Part) -> bool:
    try:
        return pq.read_metadata(part.path).num_rows == part.stop - part.start
    except pa.ArrowInvalid:
        return False

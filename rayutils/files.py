"""Finds the input files and reads their footers."""

import glob
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from rayutils.errors import Refused

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
READ_ERRORS = (OSError, pa.ArrowException, UnicodeDecodeError)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class InputFile:
    path: str  # absolute
    version: str  # changes when the file does
    schema: pa.Schema  # Hive partition keys included, as strings
    partitions: dict[str, str | None]
    group_rows: tuple[int, ...]
    group_bytes: tuple[int, ...]  # of the heaviest column, decompressed

    @property
    def rows(self) -> int:
        return sum(self.group_rows)


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    unreadable: dict[str, str]  # path, cause
    ignored: list[str]  # in an input folder, but not named like Parquet


def list_inputs(inputs: Sequence[str], exclude: Path | None = None) -> Listing:
    """Files, folders and patterns. In a folder, names that start with . or _ are metadata, as for Spark."""
    found: dict[Path, dict[str, str | None]] = {}
    unreadable: dict[str, str] = {}
    ignored: list[str] = []
    for name in inputs:
        if exclude and _absolute(name).resolve() == exclude.resolve():
            raise Refused(f"{name} cannot be both an input and the output.")
        before = len(unreadable)
        paths, others = [], []
        for root in _expand(name):
            for path in _walk(root, exclude, unreadable) if root.is_dir() else [root]:
                if path.suffix.lower() in PARQUET_SUFFIXES or path == _absolute(name):
                    paths.append(path)
                else:
                    others.append(str(path))
        if not paths and len(unreadable) == before:
            hint = f", only others such as {Path(others[0]).name}" if others else ""
            raise Refused(f"{name} holds no Parquet files ({', '.join(PARQUET_SUFFIXES)}){hint}.")
        for path in paths:
            found.setdefault(path.parent.resolve() / path.name, _partitions(path))
        ignored += others

    files = []
    for path, partitions in sorted(found.items()):
        try:
            files.append(_describe(path, partitions))
        except READ_ERRORS as error:
            unreadable[str(path)] = cause(error)
    return Listing(files, unreadable, ignored)


def version_of(path: str | Path) -> str:
    stat = Path(path).stat()
    with Path(path).open("rb") as file:
        file.seek(max(stat.st_size - 4096, 0))  # the end of the footer, for a rewrite that keeps size and time
        return hashlib.sha1(f"{stat.st_size} {stat.st_mtime_ns} ".encode() + file.read()).hexdigest()


def cause(error: BaseException) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__


def _absolute(name: str) -> Path:
    return Path(name).expanduser().absolute()


def _expand(name: str) -> list[Path]:
    if "://" in name:
        raise Refused(f"{name}: only local paths are supported. Mount the store, or copy the files.")
    path = _absolute(name)
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise Refused(f"The input {name} does not exist.")
    return matches


def _walk(root: Path, exclude: Path | None, unreadable: dict[str, str]) -> list[Path]:
    def note(error: OSError) -> None:
        unreadable[str(error.filename)] = cause(error)

    paths, seen = [], {exclude.resolve()} if exclude else set()
    for folder, folders, names in os.walk(root, onerror=note, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:  # the output, or a loop of links
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] not in "._" or "=" in name)
        paths += [Path(folder, name) for name in names if name[0] not in "._"]
    return paths


def _partitions(path: Path) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in path.parent.parts)
    return {
        unquote(key): None if value == _HIVE_NULL else unquote(value) for key, equals, value in pairs if key and equals
    }


def _describe(path: Path, partitions: dict[str, str | None]) -> InputFile:
    version = version_of(path)
    with pq.ParquetFile(path) as file:
        schema, metadata = file.schema_arrow.remove_metadata(), file.metadata
    partitions = {key: value for key, value in partitions.items() if key not in schema.names}
    for key in partitions:
        schema = schema.append(pa.field(key, pa.string()))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    sizes = tuple(
        max((group.column(index).total_uncompressed_size for index in range(group.num_columns)), default=0)
        for group in groups
    )
    return InputFile(str(path), version, schema, partitions, tuple(group.num_rows for group in groups), sizes)

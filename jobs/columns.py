"""Maps the columns of the input files, which may differ, onto the one schema that the pipeline carries."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from detectors.errors import InputError
from detectors.stages.base import TEXT
from jobs.config import Corpus
from jobs.labels import LabelCoding, distinct_labels
from rayutils.errors import cause
from rayutils.files import READ_ERRORS, InputFile, Listing, list_inputs
from rayutils.formats import Dialect
from rayutils.formats.base import Outline
from rayutils.parts import conformed
from rayutils.storage import Location
from rayutils.units import Unit, cut, read_ranges, read_units

NO_COLUMN = "none"
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_TEXT_TYPES = (*_STRINGS, pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())


@dataclass(frozen=True)
class Layout:
    """The input's names for the columns, and the schema that they take in the output."""

    text: str
    id: str
    label: str | None
    coding: LabelCoding
    kept: tuple[str, ...]
    schema: pa.Schema

    def columns(self, file: InputFile) -> list[str]:
        wanted = filter(None, (self.text, self.id, self.label, *self.kept))
        return list(dict.fromkeys(filter(None, (find(file, name) for name in wanted))))

    def shape(self, unit: Unit, raw: pa.Table) -> pa.Table:
        """A unit's rows as the first stage takes them."""
        file, rows = unit.file, range(unit.start, unit.stop)

        def column(name: str) -> pa.ChunkedArray:
            values = raw[find(file, name)]
            return values.cast(_plain(values.type))

        values = {name: column(name) for name in self.kept if find(file, name)}
        values["id"] = column(self.id) if find(file, self.id) else [f"{file.path}:{row}" for row in rows]
        values |= {"source_file": [file.path] * len(rows), "source_row": rows}
        if self.label and find(file, self.label):
            values["label"] = self.coding.apply(column(self.label))
        return conformed(pa.table(values), self.schema).append_column(TEXT, column(self.text).cast(pa.large_binary()))


def dialect_of(corpus: Corpus) -> Dialect:
    return Dialect(corpus.text_column, corpus.delimiter, corpus.encoding)


def list_corpus(
    corpus: Corpus, exclude: Path | Location | None = None, known: Mapping[tuple[str, str], Outline] | None = None
) -> Listing:
    return list_inputs(corpus.inputs, Location.of(exclude) if exclude else None, dialect_of(corpus), known)


def find(file: InputFile, name: str) -> str | None:
    """The file's column of this name, in any letter case."""
    names = file.schema.names
    matches = [each for each in names if each == name] or [
        each for each in names if each.strip().lower() == name.lower()
    ]
    if len(matches) > 1:
        raise InputError(f"{file.path} has several columns that could be {name!r}: {', '.join(matches)}.")
    return matches[0] if matches else None


def lay_out(
    listing: Listing, corpus: Corpus, also_kept: Sequence[str] = (), reserved: Collection[str] = ()
) -> tuple[Layout, Listing]:
    """Check the columns and labels. Files without usable text join the unreadable ones."""
    if not listing.files:
        path, reason = next(iter(listing.unreadable.items()))
        raise InputError(f"No input file can be read. {path}: {reason}")
    filled = [file for file in listing.files if file.rows] or listing.files
    label = None if corpus.label_column == NO_COLUMN else corpus.label_column or "label"
    kept = tuple(dict.fromkeys((*corpus.keep, *also_kept)))
    required = [corpus.text_column, corpus.id_column, label if corpus.label_column or corpus.machine_label else None]
    for name in filter(None, (*required, *kept)):
        if not any(find(file, name) for file in filled):
            raise InputError(
                f"No input file has a column {name!r}. {filled[0].path} has: {', '.join(filled[0].schema.names)}."
            )

    problems = {file.path: problem for file in filled if (problem := _text_problem(file, corpus.text_column))}
    if len(problems) == len(filled):
        raise InputError(f"{filled[0].path}: {problems[filled[0].path]}.")
    coding = LabelCoding.of(corpus.machine_label)
    if label:
        found = _read_labels([file for file in filled if file.rows and file.path not in problems], label, problems)
        coding.check(found, label)
    files = [file for file in filled if file.path not in problems]
    label = label if label and any(find(file, label) for file in files) else None

    id = corpus.id_column or "id"
    fields = {"id": _common_type(files, id, pa.string()), "source_file": pa.string(), "source_row": pa.int64()}
    fields |= {"label": pa.string()} if label else {}
    own = {"id": id, "label": label}  # keeping these asks for nothing new
    kept = tuple(name for name in kept if name.lower() != (own.get(name.lower()) or "").lower())
    for name in kept:
        if name.lower() in (*fields, "label", *reserved) or name.startswith("."):
            raise InputError(f"The column {name!r} cannot be kept: the output has a column of that name.")
        fields[name] = _common_type(files, name, pa.null())
    layout = Layout(corpus.text_column, id, label, coding, kept, pa.schema(fields))
    usable = [file for file in listing.files if file.path not in problems]
    return layout, replace(listing, files=usable, unreadable=listing.unreadable | problems)


def read_all(layout: Layout, listing: Listing) -> Iterator[pa.Table]:
    """The rows in lots, read in this process. A file that cannot be read is refused."""
    for path, reason in listing.unreadable.items():
        raise InputError(f"Cannot read {path}: {reason}")
    units = cut([Unit(file, 0, file.rows) for file in listing.files if file.rows], 0, unit_rows=1024)
    for unit, table in zip(units, read_units(units, layout.columns, layout.shape), strict=True):
        if isinstance(table, str):
            raise InputError(f"Cannot read {unit.file.path}: {table}")
        yield table


def holds_text(kind: pa.DataType) -> bool:
    return _plain(kind) in _TEXT_TYPES


def _text_problem(file: InputFile, name: str) -> str | None:
    column = find(file, name)
    if column is None:
        return f"it has no column {name!r}"
    kind = _plain(file.schema.field(column).type)
    return None if holds_text(kind) else f"the column {column!r} holds {kind}, not text"


def _read_labels(files: Sequence[InputFile], name: str, problems: dict[str, str]) -> set[str]:
    found: set[str] = set()
    for file in files:
        if column := find(file, name):
            if pa.types.is_nested(file.schema.field(column).type):
                raise InputError(
                    f"The column {column!r} of {file.path} holds no plain labels. Pass --label-column none."
                )
            try:
                for table in read_ranges(cut([Unit(file, 0, file.rows)], 0, unit_rows=1 << 20), [column]):
                    found |= distinct_labels(table[column])
            except READ_ERRORS as error:
                problems[file.path] = cause(error)
    return found


def _plain(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.large_string() if kind in _STRINGS else kind


def _common_type(files: Sequence[InputFile], name: str, when_absent: pa.DataType) -> pa.DataType:
    """A type that holds the column of every file without loss: at worst, text."""
    kinds = {_plain(file.schema.field(found).type if (found := find(file, name)) else when_absent) for file in files}
    kinds.discard(pa.null())
    if len(kinds) == 1:
        return kinds.pop()
    if kinds and all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds):
        return pa.int64()
    if kinds and all(map(pa.types.is_floating, kinds)):
        return pa.float64()
    if any(map(pa.types.is_nested, kinds)):
        raise InputError(
            f"The column {name!r} has types that cannot be merged: {' and '.join(sorted(map(str, kinds)))}."
        )
    return pa.large_string()

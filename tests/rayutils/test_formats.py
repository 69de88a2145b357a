"""Tables and texts as Windows, spreadsheets and crawls save them."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest

from rayutils.files import list_inputs
from rayutils.formats import Dialect, parquet, records, textual
from rayutils.storage import Location
from rayutils.units import Unit, read_ranges
from tests.support.corpora import write

ROWS = [
    {"id": "007", "text": 'Caf\u00e9, "quoted";\ttabbed\r\nand a second line'},
    {"id": "2", "text": None},
    {"id": "3", "text": "NA"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", ending="\r\n", header=("id", "text"), extra=0):
    out = io.StringIO()
    rows = [header, *(row.values() for row in ROWS)]
    csv.writer(out, delimiter=delimiter, lineterminator=ending).writerows([*row, *[""] * extra] for row in rows)
    return out.getvalue()


def load(path, content=None, **dialect):
    if content is not None:
        with pa.output_stream(path) as file:  # which compresses by the name
            file.write(content)
    listing = list_inputs([str(path)], dialect=Dialect(**dialect))
    return listing.files[0] if listing.files else listing.unreadable[str(path)]


def rows_of(file):
    (rows,) = read_ranges([Unit(file, 0, file.rows)], file.schema.names)
    return rows.rename_columns([name.lower() for name in file.schema.names]).to_pylist()


@pytest.mark.parametrize(
    "name, content, dialect",
    [
        ("a.csv", table().encode(), {}),
        ("a.CSV", table(";", header=("ID", " Text ")).encode("utf-8-sig"), {}),
        ("a.csv", ("Export, May\r\n,\r\n" + table(extra=2) + ",,,\r\n\r\n").encode(), {}),
        ("a.csv", ("sep=;\r\n" + table(";")).encode("cp1252"), {"encoding": "cp1252"}),
        ("a.csv.gz", table(":", "\r").encode(), {"delimiter": ":"}),
        ("a.tsv", table("\t").encode("utf-16"), {"encoding": "utf-16"}),
        ("a.jsonl", (LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig"), {}),
        ("c4.00-of-10.json.gz", LINES.strip().encode(), {}),
        ("a.jsonl.zst", LINES.encode(), {}),
    ],
)
def test_every_form_gives_the_same_rows_and_can_be_copied(tmp_path, name, content, dialect):
    file = load(tmp_path / name, content, **dialect)
    assert rows_of(file) == ROWS
    file.format.copy_rows(np.array([True, False, True]), Location.of(tmp_path / "copy" / name))
    assert rows_of(load(tmp_path / "copy" / name, **dialect)) == ROWS[::2]


@pytest.mark.parametrize(
    "name, content, reason",
    [
        ("a.csv", table().encode("cp1252"), "--encoding"),
        ("a.csv", table().encode("utf-16"), "--encoding"),
        ("a.csv", table(":").encode(), "--delimiter"),
        ("a.csv", b"id,text\n1,one, two\n", "line 2: it has 3 cells"),
        ("a.csv", b'id,text\n1,"never closed\n2,b\n', "line 3"),
        ("a.csv", b"text,text\na,b\n", "several columns"),
        ("a.json", json.dumps(ROWS).encode(), "line 1 is a JSON list"),
        ("a.jsonl", LINES[:-9].encode(), "line 3 is not one whole JSON object"),
        ("a.txt", "text".encode("utf-16-le"), "--encoding"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_the_cause(tmp_path, name, content, reason):
    assert reason in load(tmp_path / name, content)


def test_a_truncated_archive_and_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    load(tmp_path / "a.jsonl.gz", LINES.encode() * 500)
    (tmp_path / "a.jsonl.gz").write_bytes((tmp_path / "a.jsonl.gz").read_bytes()[:-30])
    assert "Truncated" in load(tmp_path / "a.jsonl.gz")
    for module in (records, textual):
        monkeypatch.setattr(module, "LONGEST_RECORD", 30)
    monkeypatch.setattr(parquet, "LARGEST_GROUP_BYTES", 30)
    files = [load(tmp_path / name, LINES.encode()) for name in ("b.jsonl", "b.txt")]
    assert all("over the limit" in each for each in (*files, load(write(tmp_path / "b.parquet", {"text": [LINES]}))))


def test_json_values_of_any_shape_are_kept(tmp_path):
    lines = [{"id": 1, "n": 1, "text": "2020-01-01"}, {"id": "x", "n": 0.5, "meta": {"url": "u"}, "big": 2**70}]
    first, second = rows_of(load(tmp_path / "a.jsonl", "\n".join(map(json.dumps, lines)).encode()))
    assert first == {"id": "1", "n": 1.0, "text": "2020-01-01", "meta": None, "big": None}
    assert second == {"id": "x", "n": 0.5, "text": None, "meta": '{"url": "u"}', "big": str(2**70)}


def test_text_files_are_documents_unless_they_stand_beside_tables(tmp_path):
    (tmp_path / "a.txt").write_bytes("One\r\ntwo".encode("utf-8-sig"))
    assert rows_of(list_inputs([str(tmp_path)]).files[0]) == [{"text": "One\r\ntwo"}]
    (tmp_path / "b.jsonl").write_text(LINES)
    assert list_inputs([str(tmp_path)]).ignored == [str(tmp_path / "a.txt")]


@pytest.mark.parametrize("name, content", [("a.csv", b"id,text\r\n"), ("a.jsonl", b"")])
def test_a_file_without_records_has_no_rows(tmp_path, name, content):
    file = load(tmp_path / name, content)
    assert (file.rows, file.schema.names) == (0, ["text"])

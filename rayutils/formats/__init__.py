"""The input formats, by the ending of a file's name."""

from rayutils.formats.base import Dialect, Format
from rayutils.formats.parquet import Parquet
from rayutils.formats.records import COMPRESSIONS
from rayutils.formats.textual import Delimited, JsonLines, WholeText

__all__ = ["FORMATS", "Dialect", "Format", "Parquet", "WholeText", "format_named"]

FORMATS: dict[str, type[Format]] = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), Parquet),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonLines),
    **dict.fromkeys((".csv", ".tsv"), Delimited),
    **dict.fromkeys((".txt", ".text", ".md"), WholeText),
}


def format_named(name: str) -> type[Format] | None:
    stem, dot, ending = name.lower().rpartition(".")
    if dot + ending in COMPRESSIONS:
        _, dot, ending = stem.rpartition(".")
    return FORMATS.get(dot + ending)

"""The flagged documents that the page shows. Scores hold no text, so it is read again from the inputs."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from jobs.columns import find
from jobs.output import OutputFolder, State
from rayutils.files import describe
from rayutils.parts import Part
from rayutils.storage import Location
from rayutils.units import Unit, read_units

CONTEXT = 160  # characters shown around a flagged passage
LONGEST_SPAN = 700
MOST_SPANS = 3


def flagged_examples(places: Sequence[tuple[Part, int]], folder: OutputFolder, state: State) -> list[dict[str, Any]]:
    wanted = ["id", "source_file", "source_row", "probability", "machine_fraction", "spans"]
    rows = [part.read(wanted)[row : row + 1].to_pylist()[0] for part, row in places]
    if state.reporting["no_text"]:
        return rows
    known = folder.read_outlines(state.dialect)
    for path in {row["source_file"] for row in rows}:
        file = describe(Location(path), state.dialect, known)
        own = sorted((row for row in rows if row["source_file"] == path), key=lambda row: row["source_row"])
        if isinstance(file, str) or file.version != state.files.get(path):
            continue
        columns = list(filter(None, [find(file, state.dialect.text_column)]))
        for row in own:
            unit = Unit(file, row["source_row"], row["source_row"] + 1)
            (table,) = read_units([unit], lambda _: columns, lambda _, table: table)  # noqa: B023
            if not isinstance(table, str):
                row["pieces"] = excerpt(table[0].cast(pa.large_binary())[0].as_py().decode(), row["spans"])
    return rows


def excerpt(text: str, spans: Sequence[dict[str, Any]]) -> list[tuple[str, bool]]:
    """Stretches of the text, each with whether it is flagged. Long ones are cut short."""
    pieces, done = [], 0
    for span in spans[:MOST_SPANS]:
        before, inside = text[done : span["start"]], text[span["start"] : span["end"]]
        if len(before) > 2 * CONTEXT:
            before = f"{before[:CONTEXT] * bool(done)} … {before[-CONTEXT:]}"
        pieces += [(before, False), (_shortened(inside, LONGEST_SPAN), True)]
        done = span["end"]
    return [piece for piece in (*pieces, (_shortened(text[done:], CONTEXT), False)) if piece[0]]


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]} … "

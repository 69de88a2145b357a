"""One pass over stored parts. Its memory grows only with the labelled rows and the number of groups."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.errors import InputError
from detectors.stages.judge import MACHINE, UNKNOWN
from rayutils.parts import Part

LOT_ROWS, LOT_PARTS = 100_000, 256
SAMPLE_ROWS = 20_000
EXAMPLES = 8
NULL_GROUP = "(null)"
_SITE = r"(?s)^\s*[a-z][a-z0-9+.-]*://(?:[^/?#@]*@)?(?:www\.)?(\[[^\]]*\]|[^/?#:\s]+).*"


def slice_columns(schema: pa.Schema, group_by: Sequence[str]) -> list[str]:
    stored = {name.lower(): name for name in schema.names if not pa.types.is_nested(schema.field(name).type)}
    if unknown := [name for name in group_by if name.lower() not in stored]:
        raise InputError(
            f"The scores have no column {unknown[0]!r} to group by. They have: {', '.join(stored.values())}."
        )
    return list(dict.fromkeys(stored[name.lower()] for name in group_by))


def group_names(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values as text. A URL stands for its site."""
    names = column.cast(pa.large_string()).fill_null(NULL_GROUP)
    is_url = pc.match_substring(names, "://")
    if not pc.any(is_url).as_py():
        return names
    lowered = pc.ascii_lower(names)
    sites = pc.replace_substring_regex(lowered, _SITE, r"\1")
    return pc.if_else(pc.equal(sites, lowered), names, sites)


class Tally:
    def __init__(
        self, parts: Sequence[Part], schema: pa.Schema, slices: Sequence[str], only_counts: bool = False
    ) -> None:
        own = schema.names[schema.names.index("status") :]
        self.scores = [name for name in own if name.startswith(("score_", "discrepancy")) and not only_counts]
        self.means = self.scores + [name for name in own if name == "perturbations"]
        self.has_verdicts, self.has_labels = "verdict" in own, "label" in schema.names and not only_counts
        self.slices, self.rows, self.partly_covered = slices, 0, 0
        self.counts: dict[str, Counter[str]] = {
            name: Counter() for name in ("status", "verdict", "decided_by") if name in own
        }
        self.strongest: list[tuple[float, int, int]] = []  # of the flagged rows: probability, part, and row in it

        light = {"label", "n_tokens", "coverage", "probability", *self.counts, *self.means, *slices}
        columns = [name for name in schema.names if name in light]
        self._stride = max(sum(part.stop - part.start for part in parts) // SAMPLE_ROWS, 1)
        self._sums: dict[str | None, list[pa.Table]] = {name: [] for name in (None, *slices)}
        self._labelled: list[pa.Table] = []
        self._sample: list[pa.Table] = []
        self._add(schema.empty_table().select(columns), 0, [])
        for first, tables in _lots(parts, columns):
            self._add(pa.concat_tables(tables).combine_chunks(), first, list(map(len, tables)))
        # By group: `rows`, `judged`, `flagged`, and the sum and count of each of `means`. None is the whole.
        self.sums = {name: _summed(tables) for name, tables in self._sums.items()}
        self.labelled = pa.concat_tables(self._labelled) if self.has_labels else None
        self.sample = pa.concat_tables(self._sample)

    def _add(self, table: pa.Table, first_part: int, sizes: list[int]) -> None:
        coverage = table["coverage"].to_numpy()
        self.partly_covered += int(((coverage > 0) & (coverage < 1)).sum())
        for name, counter in self.counts.items():
            counter.update(
                {each["values"]: each["counts"] for each in pc.value_counts(table[name].drop_null()).to_pylist()}
            )
        verdicts = table["verdict"] if self.has_verdicts else pa.repeat(UNKNOWN, len(table))
        flagged = pc.equal(verdicts, MACHINE)
        figures = {"rows": np.ones(len(table), np.int64), "judged": pc.not_equal(verdicts, UNKNOWN), "flagged": flagged}
        for name in self.means:
            figures |= {f"sum {name}": table[name].fill_null(0), f"count {name}": table[name].is_valid()}
        groups = {name: group_names(table[name]) for name in self.slices}
        for key, tables in self._sums.items():
            tables.append(_summed([pa.table({"group": groups[key] if key else pa.repeat("", len(table))} | figures)]))
            if sum(map(len, tables[1:])) > max(len(tables[0]), LOT_ROWS):
                tables[:] = [_summed(tables)]

        light = table.select([name for name in table.column_names if name in ("label", "verdict", *self.scores)])
        self._sample.append(light.take(np.arange(-self.rows % self._stride, len(table), self._stride)))
        if self.has_labels:
            kept = {name: table[name] for name in self.scores} | {
                "n_tokens": table["n_tokens"].fill_null(0).cast(pa.int32())
            }
            kept |= {"is_machine": pc.equal(table["label"], MACHINE), "judged": figures["judged"], "flagged": flagged}
            kept |= {f"group {name}": names.dictionary_encode() for name, names in groups.items()}
            self._labelled.append(pa.table(kept).filter(table["label"].is_valid()))
        if len(rows := np.flatnonzero(flagged)):
            probability, starts = table["probability"].to_numpy(), np.cumsum([0, *sizes])
            for row in rows[np.argsort(-probability[rows], kind="stable")[:EXAMPLES]]:
                part = int(np.searchsorted(starts, row, "right")) - 1
                self.strongest.append((-probability[row], first_part + part, int(row - starts[part])))
            self.strongest = sorted(self.strongest)[:EXAMPLES]
        self.rows += len(table)


def _lots(parts: Sequence[Part], columns: list[str]) -> Iterator[tuple[int, list[pa.Table]]]:
    with ThreadPoolExecutor(2 if not parts or parts[0].location.local else 16) as threads:
        first = rows = 0
        for last, part in enumerate(parts, start=1):
            rows += part.stop - part.start
            if rows >= LOT_ROWS or last - first == LOT_PARTS or last == len(parts):
                yield first, list(threads.map(partial(Part.read, columns=columns), parts[first:last]))
                first, rows = last, 0


def _summed(tables: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    figures = [name for name in table.column_names if name != "group"]
    summed = table.group_by("group", use_threads=False).aggregate([(name, "sum") for name in figures])
    return summed.select(["group", *(f"{name}_sum" for name in figures)]).rename_columns(["group", *figures])

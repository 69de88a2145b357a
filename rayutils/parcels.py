"""A bundle travels through Ray Data as one row, with its table in Arrow's IPC form, so it is never split or merged."""

import json
import math
from dataclasses import dataclass, field

import pyarrow as pa

_ROW = pa.schema(
    {
        "index": pa.int64(),
        "table": pa.large_binary(),
        "errors": pa.string(),
        "lost": pa.list_(pa.large_binary()),
        "seconds": pa.list_(pa.float64()),
        "began": pa.float64(),
    }
)


@dataclass(frozen=True)
class Parcel:
    index: int  # of the bundle, counted through all sources
    table: pa.Table | None = None
    errors: dict[str, str] = field(default_factory=dict)  # why a file's rows are not in the table
    lost: list[pa.Table] = field(default_factory=list)  # rows that crash an actor, each as it reached that actor
    seconds: list[float] = field(default_factory=list)  # that each pool was busy with it
    began: float = math.inf  # when the first pool took it up, in seconds since the epoch

    def pack(self) -> pa.Table:
        tables = {"table": None if self.table is None else _to_bytes(self.table), "lost": [*map(_to_bytes, self.lost)]}
        return pa.Table.from_pylist([vars(self) | tables | {"errors": json.dumps(self.errors)}], _ROW)


def unpack(rows: pa.Table) -> list[Parcel]:
    parcels = []
    for row in rows.to_pylist():
        table, lost = _from_bytes(row["table"]) if row["table"] else None, list(map(_from_bytes, row["lost"]))
        parcels.append(Parcel(**row | {"table": table, "lost": lost, "errors": json.loads(row["errors"])}))
    return parcels


def _to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _from_bytes(packed: bytes) -> pa.Table:
    return pa.ipc.open_stream(packed).read_all()

"""A unit travels through Ray Data as one row, with its table in Arrow's IPC form, so it is never split or merged."""

import math
from dataclasses import dataclass, field

import pyarrow as pa

_ROW = pa.schema(
    {
        "index": pa.int64(),
        "table": pa.large_binary(),
        "error": pa.string(),
        "seconds": pa.list_(pa.float64()),
        "began": pa.float64(),
    }
)


@dataclass(frozen=True)
class Parcel:
    index: int  # of the unit, counted through all sources
    table: pa.Table | None = None
    error: str | None = None  # why there is no table
    seconds: list[float] = field(default_factory=list)  # that each pool was busy with it
    began: float = math.inf  # when the first pool took it up, in seconds since the epoch

    def pack(self) -> pa.Table:
        packed = None
        if self.table is not None:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, self.table.schema) as writer:
                writer.write_table(self.table)
            packed = sink.getvalue().to_pybytes()
        return pa.Table.from_pylist([vars(self) | {"table": packed}], _ROW)


def unpack(rows: pa.Table) -> list[Parcel]:
    return [
        Parcel(**row | {"table": pa.ipc.open_stream(row["table"]).read_all() if row["table"] else None})
        for row in rows.to_pylist()
    ]

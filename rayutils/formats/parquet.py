"""Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayutils.formats.base import READ_ROWS, Format, Outline, Unreadable
from rayutils.storage import Location

LARGEST_GROUP_BYTES = 16e9  # of one column: one reader must decode it all
WRITTEN_GROUP_BYTES = 64e6


class Parquet(Format):
    def outline(self) -> Outline:
        with self._opened() as file:
            schema, metadata = file.schema_arrow.remove_metadata(), file.metadata
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        sizes = tuple(
            max((group.column(index).total_uncompressed_size for index in range(group.num_columns)), default=0)
            for group in groups
        )
        if max(sizes, default=0) > LARGEST_GROUP_BYTES:
            raise Unreadable(f"a row group is over the limit of {LARGEST_GROUP_BYTES / 1e9:g} GB; write smaller ones")
        return Outline(schema, tuple(group.num_rows for group in groups), sizes)

    def batches(self, groups: range, schema: pa.Schema, skip: int) -> Iterator[pa.RecordBatch]:
        with self._opened() as file:
            for group in groups:  # one at a time, so that damage in a later one does not cost this one
                for batch in file.iter_batches(READ_ROWS, [group], schema.names, use_threads=False):
                    if skip < len(batch):
                        yield batch[skip:]
                    skip = max(skip - len(batch), 0)

    def copy_rows(self, kept: np.ndarray, target: Location) -> None:
        with self._opened() as file, target.written() as sink:
            schema, size = file.schema_arrow, sum(self.outline().group_bytes)
            rows = int(np.clip(len(kept) * WRITTEN_GROUP_BYTES / max(size, 1), 1, 1 << 20))
            with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
                for batch in file.iter_batches(rows):
                    # By slices, which unlike `filter` work for every type.
                    edges = np.flatnonzero(np.diff(kept[: len(batch)], prepend=False, append=False)).reshape(-1, 2)
                    if len(edges):
                        writer.write_table(pa.Table.from_batches([batch[start:stop] for start, stop in edges]))
                    kept = kept[len(batch) :]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        buffer = 1 << 20 if self.location.local else 8 << 20
        with self.location.open() as file:
            yield pq.ParquetFile(file, buffer_size=buffer, pre_buffer=False, page_checksum_verification=True)

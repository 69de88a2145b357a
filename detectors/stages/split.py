"""Starts a measurement: decodes each text and cuts it into windows."""

from dataclasses import dataclass

import pyarrow as pa

from detectors.hub import Checkpoint
from detectors.stages.base import COVERAGE, STATUS, TEXT, WINDOWS, Stage, Transform
from detectors.windows import Windowing, estimated_token_starts

LARGEST_TEXT_BYTES = 32_000_000


@dataclass(frozen=True)
class Split(Stage):
    tokenizer: Checkpoint | None  # None for a remote model
    window_tokens: int
    max_windows: int

    def load(self) -> Transform:
        if self.tokenizer is None:
            windowing = Windowing(estimated_token_starts, self.window_tokens, self.max_windows)
        else:
            from detectors.engine.tokens import Tokenizer

            tokenizer = Tokenizer.of(self.tokenizer)
            windowing = Windowing(tokenizer.token_starts, self.window_tokens - len(tokenizer.prefix), self.max_windows)

        def split(table: pa.Table) -> pa.Table:
            # As bytes, since Parquet does not promise that a string column is valid UTF-8.
            decoded = [decode(raw) for raw in table[TEXT].cast(pa.large_binary()).to_pylist()]
            of_readable = iter(windowing.split([text for text, reason in decoded if not reason]))
            windows = [[] if reason else next(of_readable) for _, reason in decoded]
            coverage = [
                sum(map(len, kept)) / max(len(text), 1) for kept, (text, _) in zip(windows, decoded, strict=True)
            ]
            return (
                table.drop_columns(TEXT)
                .append_column(STATUS, pa.array([reason for _, reason in decoded], pa.string()))
                .append_column(WINDOWS, pa.array(windows, pa.list_(pa.large_string())))
                .append_column(COVERAGE, pa.array(coverage, pa.float64()))
            )

        return split


def decode(raw: bytes | None) -> tuple[str, str | None]:
    """A text, and the reason why it cannot be scored, if there is one."""
    if raw is None:
        return "", "null_text"
    if len(raw) > LARGEST_TEXT_BYTES:
        return "", "too_large"
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        return "", "invalid_utf8"
    return text, None if text and not text.isspace() else "empty_text"

"""The pipeline in one process, without Ray."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from detectors.errors import InputError
from detectors.plan import find_checkpoints, inspect_models, plan
from detectors.request import Request
from detectors.settings import Settings
from detectors.stages.base import TEXT, load_all

Text = str | bytes | None

# Texts pass through the stages in lots, which keeps memory flat however many there are.
LOT_BYTES = 2_000_000  # rewrites included
LOT_TEXTS = 4096


class Scanner:
    """Loads the models once, and scores any number of texts.

    >>> Scanner().score(["A text.", "Another."])
    >>> Scanner(detectors=["fast_detectgpt"], scorer="openai-community/gpt2").score(["A text."])
    """

    def __init__(self, settings: Settings | None = None, **options: Any) -> None:
        request = Request.of(replace(settings, **options) if settings else Settings(**options))
        checkpoints = find_checkpoints(request)
        self.settings, self.judge = request.settings, request.judge(checkpoints)
        self.models = inspect_models(request, checkpoints)
        self.stages = plan(request, self.models, self.judge)
        self.schema = request.full_schema(self.judge)
        self._copies = 1 + any(each.join.rewrites for each in request.measurements) * (
            self.settings.perturbations or 20
        )
        self._transform = load_all(self.stages)

    def score(self, texts: str | Iterable[Text] | pa.Array | pa.ChunkedArray) -> pa.Table:
        """One row for each text, in order: `status`, the scores and, with a calibration, the verdict."""
        tables = [self._transform(pa.table({TEXT: pa.array(lot, pa.large_binary())})) for lot in self._lots(texts)]
        return pa.concat_tables([self.schema.empty_table(), *tables])

    def _lots(self, texts: Any) -> Iterator[list[bytes | None]]:
        remaining = map(_as_bytes, [texts] if isinstance(texts, str | bytes) else texts)
        while True:
            lot, size = [], 0
            for text in itertools.islice(remaining, LOT_TEXTS):
                lot.append(text)
                size += len(text or b"") * self._copies
                if size >= LOT_BYTES:
                    break
            if not lot:
                return
            yield lot


def _as_bytes(text: Any) -> bytes | None:
    if isinstance(text, str):
        return text.encode(errors="surrogatepass")  # a lone surrogate gets a status, like any invalid UTF-8
    scalar = text if isinstance(text, pa.Scalar) else pa.scalar(text, from_pandas=True)  # NaN and NA are nulls
    value = scalar.as_py()
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    raise InputError(f"A text must be a string, bytes or None; got {type(value).__name__}.")

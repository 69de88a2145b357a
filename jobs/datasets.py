"""`score_dataset`: the scoring stages as steps of a user's own `ray.data.Dataset`."""

from dataclasses import fields
from functools import partial
from typing import Any

import pyarrow as pa

from detectors.errors import InputError
from detectors.plan import find_checkpoints, inspect_models, plan
from detectors.request import Request
from detectors.settings import Settings
from detectors.stages.base import TEXT
from jobs.columns import holds_text
from jobs.config import Resources
from jobs.execution import Execution, as_curvescan_errors, result_of
from jobs.reporter import Reporter
from rayutils.parcels import Parcel

TYPICAL_ROW_BYTES = 3000


def score_dataset(dataset: Any, text_column: str = "text", **options: Any) -> Any:
    """The dataset with the columns that `scan` adds. It is lazy like any step, and keeps every row but not their order.

    The options are those of `scan` for models, verdicts and Ray.
    """
    from rayutils.pipeline import extend

    resources = Resources(**{spec.name: options.pop(spec.name) for spec in fields(Resources) if spec.name in options})
    request = Request.of(Settings(**options))
    checkpoints = find_checkpoints(request)
    judge = request.judge(checkpoints)
    added = request.full_schema(judge)
    with as_curvescan_errors():
        stages = plan(request, inspect_models(request, checkpoints), judge)
        execution = Execution(stages, resources, request.settings, Reporter())
        if execution.embedded:
            raise InputError("score_dataset runs on the dataset's Ray: call ray.init() first.")
        with execution.on_hardware():
            rows = resources.unit_rows or max(int(execution.unit_bytes(1e7) / TYPICAL_ROW_BYTES), 1)
            steps = execution.steps(most_actors=1 << 20)
    return extend(dataset, rows, partial(_with_text, text_column, added.names), steps, partial(_result, added))


def _with_text(column: str, added: list[str], table: pa.Table) -> pa.Table:
    if column not in table.column_names or not holds_text(table[column].type):
        raise InputError(f"The dataset has no text column {column!r}. It has: {', '.join(table.column_names)}.")
    if taken := [name for name in table.column_names if name in added or name.startswith(".")]:
        raise InputError(f"The dataset has a column {taken[0]!r}, a name that curvescan uses. Rename it first.")
    return table.append_column(TEXT, table[column].cast(pa.large_binary()))


def _result(added: pa.Schema, parcel: Parcel) -> pa.Table:
    columns = (parcel.table or parcel.lost[0]).schema
    return result_of(
        parcel,
        pa.schema([*(each for each in columns if each.name[:1] != "." and each.name not in added.names), *added]),
    )

"""Parquet files to scan, and the command run as a user runs it."""

import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.models import TEXTS

COMMAND = [sys.executable, "-m", "jobs"]


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def labelled(rows, first=0):
    ids = range(first, first + rows)
    return {
        "id": list(ids),
        "text": [f"Entry {id}. {TEXTS[id % 5]}" for id in ids],
        "label": ["machine" if id % 2 else "human" for id in ids],
        "site": ["ab"[id // 2 % 2] for id in ids],
    }


def scores(output):
    return pd.read_parquet(output / "scores").sort_values(["source_file", "source_row"], ignore_index=True)


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)

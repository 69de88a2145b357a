"""Parquet files to scan, and the command run as a user runs it."""

import subprocess
import sys

import numpy as np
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


def words_of(label, count, random):
    """English-looking text. The two classes draw their words from different texts, with some of each other's."""
    own, other = (TEXTS[1], TEXTS[2]) if label == "human" else (TEXTS[2], TEXTS[1])
    return " ".join(random.choice(own.split() * 3 + other.split(), count))


def mixture(humans, machines, seed, words=80):
    random, labels = np.random.default_rng(seed), ["human"] * humans + ["machine"] * machines
    sites = {"human": "https://www.Town.example/news?id=", "machine": "http://farm.example:8080/"}
    return {
        "id": [f"{seed}-{row}" for row in range(len(labels))],
        "text": [words_of(label, words, random) for label in labels],
        "url": [f"{sites[label]}{row}" for row, label in enumerate(labels)],
        "truth": labels,
    }

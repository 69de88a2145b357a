"""Kills the driver, an actor or a node at random while a scan runs on two nodes, and then counts the rows.

python -m benchmarks.kills FOLDER [--kills 50]
"""

import argparse
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.scale import write_corpus
from tests.support import cluster as clusters
from tests.support.waiting import until

ROWS_A_KILL = 4000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    corpus, out, rows = (
        options.folder.resolve() / "corpus.parquet",
        options.folder.resolve() / "out",
        options.kills * ROWS_A_KILL,
    )
    write_corpus(corpus, rows, None)
    chance, kills = random.Random(0), Counter()

    def parts() -> int:
        return len(list(out.glob("scores/part-*-*")))

    with clusters.running() as cluster:

        def start() -> psutil.Popen:
            command = [sys.executable, "-m", "jobs", "scan", corpus, "-o", out, "--preset", "screen"]
            command += ["--address", cluster.address, "--unit-rows", str(chance.randint(100, 400))]
            return psutil.Popen(command, env=cluster.environment, stdout=subprocess.DEVNULL)

        node, driver = cluster.add_node(), start()
        while kills.total() < options.kills:
            before = parts()  # each kill waits until the job has moved on since the last
            until(lambda: parts() > before + 1 or driver.poll() is not None, seconds=300)  # noqa: B023
            time.sleep(chance.random() / 2)
            if driver.poll() is not None:
                break
            kills[victim := chance.choice(("driver", "actor", "actor", "node"))] += 1
            if victim == "driver":
                driver.kill()
                driver.wait()
                driver = start()
            elif victim == "actor":
                chance.choice(list(until(cluster.actors))).kill()
            else:
                cluster.kill_node(node)
                node = cluster.add_node()
        code = driver.wait()
    scores = pd.read_parquet(out / "scores", columns=["id", "status"])
    print(f"Kills: {dict(kills)}. Exit code {code}. Statuses: {scores.status.value_counts().to_dict()}")
    print(f"Of {rows:,} rows, {rows - scores.id.nunique()} are lost and {scores.id.duplicated().sum()} doubled.")


if __name__ == "__main__":
    main()

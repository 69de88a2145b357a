"""How fast a run went, and where its time was spent."""

import math
import time
from typing import Any

import numpy as np

from rayutils.parcels import Parcel


class Meter:
    def __init__(self, pools: list[str]) -> None:
        self.pools, self.rows, self.busy = pools, 0, np.zeros(len(pools))
        self.started = self.last_commit = time.time()
        self.first_work, self.crashes = math.inf, 0

    def count(self, rows: int, parcel: Parcel) -> None:
        self.rows += rows
        self.crashes += len(parcel.lost)
        self.busy += parcel.seconds
        self.first_work, self.last_commit = min(self.first_work, parcel.began), time.time()

    def throughput(self) -> dict[str, Any]:
        seconds = self.last_commit - self.started
        return {
            "rows": self.rows,
            "seconds": round(seconds, 2),
            "startup_seconds": round(min(max(self.first_work - self.started, 0), seconds), 2),
            "rows_per_second": round(self.rows / seconds, 3) if self.rows else 0,
            "pool_busy_seconds": dict(zip(self.pools, self.busy.round(2).tolist(), strict=True)),
        }

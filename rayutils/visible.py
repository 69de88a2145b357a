"""Run as a Ray job, with paths as its arguments: exits with 2, and says why, unless every node has them all."""

import json
import os
import sys

from rayutils.session import session

MISSING = "missing: "


def main(paths: list[str]) -> int:
    with session(None, 0, 0):
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        look = ray.remote(num_cpus=0)(lambda: [path for path in paths if not os.path.exists(path)])  # noqa: PTH110
        nodes = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in ray.nodes() if node["Alive"]]
        answers = ray.get([look.options(scheduling_strategy=node).remote() for node in nodes])
    if missing := sorted({path for answer in answers for path in answer}):
        print(MISSING + json.dumps(missing))
    return 2 if missing else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Streaming on a real Ray with a make-believe GPU."""

import os
import threading
import time
from functools import partial

import pyarrow as pa
import pytest

from rayutils import pipeline
from rayutils.errors import Failed
from rayutils.hardware import Hardware
from rayutils.pools import Demand, Pool, size_pools
from rayutils.session import await_data_threads, session
from rayutils.units import Load, Source

ONE = Pool("only", 1, 1, 0.5, 0)


@pytest.fixture(scope="module", autouse=True)
def ray_with_a_gpu():
    with session(None, cpus=2, gpus=1):
        yield


def source(units):
    return [Source(units, lambda: (Load(pa.table({"n": [n]}), {}) for n in range(units)))]


def test_two_pools_in_separate_processes_share_one_gpu():
    def load(name):
        seen = [f"{os.getpid()} on {os.environ['CUDA_VISIBLE_DEVICES']}"]
        return lambda table: table.append_column(name, pa.array(seen))

    pools = size_pools([Demand("a", 1), Demand("b", 3)], Hardware.of_the_cluster())
    results = list(pipeline.stream(source(30), [(pool, partial(load, pool.name)) for pool in pools], print))
    assert sorted((result.index, result.table["n"][0].as_py()) for result in results) == [(n, n) for n in range(30)]
    _, first, second = results[0].table.to_pylist()[0].values()
    assert first != second
    assert first.endswith(" on 0") and second.endswith(" on 0")


def test_a_read_task_may_be_large():
    load = Load(pa.table({"n": range(500_000)}), {})
    (result,) = pipeline.stream([Source(1, lambda: iter([load]))], [(ONE, lambda: lambda table: table)], print)
    assert result.table == load.table


def test_a_fast_pool_stays_a_few_units_ahead_and_a_stream_cut_short_leaves_no_thread(tmp_path):
    def load():
        return lambda table: (tmp_path / str(table["n"][0])).touch() or table

    threads = set(threading.enumerate())
    results = pipeline.stream(source(200), [(ONE, load)], print)
    next(results)
    time.sleep(1)
    assert len(list(tmp_path.iterdir())) <= 5
    results.close()
    await_data_threads()
    assert set(threading.enumerate()) <= threads, "a thread would meet Ray's shutdown"


@pytest.mark.parametrize(
    "load, message",
    [
        (lambda: int("no model"), "invalid literal .* 'no model'"),
        (lambda: lambda table: 1 / 0, "division by zero"),
    ],
)
def test_a_lasting_fault_ends_the_run_with_its_cause(load, message):
    with pytest.raises(Failed, match=message) as raised:
        list(pipeline.stream(source(1), [(ONE, load)], print))
    assert "\n" not in str(raised.value)


def test_a_job_says_what_it_waits_for_and_goes_on_when_it_comes(monkeypatch):
    import ray

    monkeypatch.setattr(pipeline, "HEARTBEAT_SECONDS", 1)
    holder, said = ray.util.placement_group([{"GPU": 1}]), []
    ray.get(holder.ready())

    def free_the_gpu(message):
        said.append(message)
        ray.util.remove_placement_group(holder)

    assert (
        len(list(pipeline.stream(source(2), [(Pool("scorer", 1, 1, 1, 1), lambda: lambda table: table)], free_the_gpu)))
        == 2
    )
    assert said[0].startswith("Waiting for the cluster: a scorer actor needs 1 CPU and 1 GPU")


def test_a_row_that_kills_its_actor_is_isolated_and_its_neighbours_are_done():
    def double(table):
        if 13 in table["n"].to_pylist():
            os._exit(1)
        return table.append_column("twice", pa.array([2 * n for n in table["n"].to_pylist()]))

    sources = [Source(4, lambda: (Load(pa.table({"n": range(n, n + 5)}), {}) for n in range(0, 20, 5)))]
    results = list(pipeline.stream(sources, [(ONE, lambda: double)], print))
    assert [row["n"][0].as_py() for result in results for row in result.lost] == [13]
    done = pa.concat_tables(result.table for result in results)
    assert sorted(done["twice"].to_pylist()) == [2 * n for n in range(20) if n != 13]

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayutils.errors import Refused
from rayutils.hardware import Hardware
from rayutils.pools import Demand, size_pools

GB = 1e9
TWO = [Demand("filler", 1, GB), Demand("scorer", 4, GB)]


def sizes(*arguments, **options):
    return [(pool.actors, pool.threads, pool.gpus) for pool in size_pools(*arguments, **options)]


def test_on_two_cpus_either_pool_can_use_both():
    assert sizes(TWO, Hardware((2,), 0, 8 * GB)) == [(1, 2, 0), (1, 2, 0)]


def test_pools_share_one_gpu():
    assert sizes(TWO, Hardware((8,), 1, 32 * GB, 24 * GB)) == [(1, 4, 0.5), (1, 4, 0.5)]


def test_small_models_get_several_actors_on_a_gpu_as_cores_and_memory_allow():
    small = Demand("scorer", 4, 1.2 * GB, to_fill_a_gpu=4)
    assert sizes([small], Hardware((32,), 2, 64 * GB, 80 * GB)) == [(8, 4, 0.25)]
    assert sizes([small], Hardware((4,), 1, 64 * GB, 80 * GB)) == [(2, 4, 0.5)]
    assert sizes([small], Hardware((16,), 1, 7 * GB, 80 * GB)) == [(2, 4, 0.5)]
    assert sizes([small], Hardware((16,), 1)) == [(3, 4, 0.333)]  # on a cluster, whose GPUs may be small
    assert sizes([small], Hardware((16,), 1, 64 * GB, 6 * GB)) == [(1, 4, 1)]
    assert sizes([TWO[0], small], Hardware((16,), 1, 64 * GB, 80 * GB)) == [(1, 4, 0.5), (1, 4, 0.5)]


def test_larger_hardware_is_shared_by_cost():
    assert sizes(TWO, Hardware((64,), 0, 256 * GB)) == [(7, 4, 0), (16, 4, 0)]
    assert sizes(TWO, Hardware((32,), 5, 256 * GB, 80 * GB)) == [(2, 4, 0.5), (8, 4, 0.5)]


def test_pools_shrink_to_fit_memory():
    assert sum(actors for actors, *_ in sizes(TWO, Hardware((64,), 0, 10 * GB))) == 5
    large = [Demand("filler", 1, 12 * GB), Demand("scorer", 4, 15 * GB)]
    assert sizes(large, Hardware((8,), 2, 64 * GB, 24 * GB)) == [(1, 4, 1), (1, 4, 1)]


@pytest.mark.parametrize(
    "demands, hardware, options, message",
    [
        (TWO, Hardware((2,), 0, 2 * GB), {}, r"1 filler \+ 1 scorer\) need 3.4 GB of memory, but 2.0 GB is free"),
        ([Demand("scorer", 1, actors=8)], Hardware((2,), 0, 99 * GB), {}, "8 scorer actors .* has 2"),
        (TWO, Hardware((2,), 1, 99 * GB, 24 * GB), {"gpus_per_actor": 1}, "need 2 GPUs, but the job has 1"),
        (TWO, Hardware((2,), 1, 99 * GB, 6 * GB), {}, "need 8.0 GB on one GPU, which has 6.0 GB"),
        (TWO, Hardware((2,), 0, 99 * GB), {"threads": 4}, "4 threads: the job has 2"),
    ],
)
def test_a_plan_that_cannot_fit_is_refused_with_the_numbers(demands, hardware, options, message):
    with pytest.raises(Refused, match=message):
        size_pools(demands, hardware, **options)


def test_only_a_cluster_may_be_asked_for_more_than_it_has():
    with pytest.raises(Refused, match=r"asks for 1 GPU\(s\), but this machine has 0"):
        Hardware((2,), 0, GB).limited_to(None, 1)
    assert Hardware((4,), 0).limited_to(10, 3) == Hardware((4,), 1)  # what is there, and a GPU to wait for


@given(
    st.lists(st.integers(1, 48), min_size=1, max_size=5),
    st.integers(0, 8),
    st.lists(st.floats(0, 100), min_size=1, max_size=5),
    st.integers(1, 4),
)
def test_ray_can_place_every_actor(node_cpus, gpus, costs, to_fill):
    demands = [Demand("pool", cost, to_fill_a_gpu=to_fill) for cost in costs]
    pools = size_pools(demands, Hardware(tuple(node_cpus), gpus))
    actors = sum(pool.actors for pool in pools)
    assert all(pool.actors >= 1 and pool.cpus > 0 for pool in pools)
    assert sum(int(cpus / pools[0].cpus + 1e-9) for cpus in node_cpus) >= actors
    assert not gpus or gpus * int(1 / pools[0].gpus + 1e-9) >= actors

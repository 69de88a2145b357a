"""Listing, reading and committing, on real files."""

import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayutils.errors import Refused
from rayutils.files import list_inputs
from rayutils.parts import PartStore
from rayutils.storage import Location
from rayutils.units import bundle, cut, read_units, sources_of
from tests.support.corpora import write


def read(units, columns=("n",)):
    return list(read_units(units, lambda _: list(columns), lambda _, table: table))


def store_in(folder):
    return PartStore(Location.of(folder / "parts"), Location.of(folder / "aside"))


def fill(store, files):
    store.align(files)
    units = cut(store.gaps(files), 0, 4)
    for unit, table in zip(units, read(units), strict=True):
        store.commit(unit, table)
    return sorted(pd.read_parquet(store.folder.uri).n)


@given(st.integers(1, 700), st.integers(3, 400), st.lists(st.integers(10, 300), min_size=1, max_size=3), st.randoms())
def test_runs_that_stop_anywhere_and_change_unit_size_end_with_each_row_once(rows, group, sizes, random):
    with tempfile.TemporaryDirectory() as name:
        files = list_inputs([str(write(Path(name, "a.parquet"), {"n": range(rows)}, row_group_size=group))]).files
        store = store_in(Path(name))
        for size, share in [*((size, 0.5) for size in sizes), (50, 1)]:
            store.align(files)
            units = cut(store.gaps(files), 0, size)
            for unit, table in zip(units, read(units), strict=True):
                if random.random() <= share:
                    store.commit(unit, table)
        assert pd.read_parquet(store.folder.uri).n.tolist() == list(range(rows))
        assert not store.gaps(files)


def test_parts_follow_their_files(tmp_path):
    first, second = (write(tmp_path / "in" / f"{n}.parquet", {"n": range(n, n + 6)}) for n in (0, 10))
    store = store_in(tmp_path)

    def files():
        return list_inputs([str(tmp_path / "in")]).files

    assert len(fill(store, files())) == 12
    (store.folder / "_notes.txt").write_bytes(b"mine")
    write(first, {"n": [7]})
    second.rename(tmp_path / "away")
    assert fill(store, files()) == [7]
    (tmp_path / "away").rename(second)
    assert not store.gaps(files())
    store.parts()[0].location.write_bytes(b"PAR1 damaged")
    store = store_in(tmp_path)
    assert len(store.gaps(files())) == 1
    assert fill(store, files()) == [7, *range(10, 16)]
    assert (store.folder / "_notes.txt").exists()


def test_listing(tmp_path):
    names = ["a.parquet", "b.PQ", "day=07/site=a%20b/c.parquet", "day=__HIVE_DEFAULT_PARTITION__/d.parquet"]
    for name in [*names, "_temporary/e.parquet", ".f.parquet", "out/g.parquet"]:
        write(tmp_path / name, {"n": [1]})
    (tmp_path / "loop").symlink_to(tmp_path)
    for name in ("_SUCCESS", "README.txt", "zero.parquet"):
        (tmp_path / name).touch()
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-20])

    listing = list_inputs(
        [str(tmp_path), str(tmp_path / "a.parquet"), str(tmp_path / "b.*")], Location.of(tmp_path / "out")
    )
    assert [file.path for file in listing.files] == [str(tmp_path / name) for name in names]
    assert [file.partitions for file in listing.files[2:]] == [{"day": "07", "site": "a b"}, {"day": None}]
    assert sorted(Path(path).name for path in listing.unreadable) == ["cut.parquet", "zero.parquet"]
    assert listing.ignored == [str(tmp_path / "README.txt")]


@pytest.mark.parametrize(
    "name, message", [("missing", "does not exist"), ("", "holds no data files"), ("*.pq", "does not exist")]
)
def test_an_input_without_files_is_refused(tmp_path, name, message):
    with pytest.raises(Refused, match=message):
        list_inputs([str(tmp_path / name)])


def test_a_file_that_changes_after_planning_is_not_read(tmp_path):
    path = write(tmp_path / "a.parquet", {"n": [1, 2]})
    units = cut(store_in(tmp_path).gaps(list_inputs([str(path)]).files), 0, 1)
    write(path, {"n": [3, 4]})
    assert read(units) == ["the file changed during the run"] * 2


def test_small_files_travel_together_and_a_bad_one_costs_only_itself(tmp_path):
    paths = [write(tmp_path / f"{n:02}.parquet", {"n": [n] * (30 if n == 4 else 2)}) for n in range(9)]
    bundles = bundle(cut(store_in(tmp_path).gaps(list_inputs([str(tmp_path)]).files), 1000), 1000)
    assert [len(units) for units in bundles] == [4, 1, 1, 1, 4]
    paths[1].unlink()
    first, *_ = sources_of(bundles, lambda _: ["n"], lambda _, table: table)[0].read()
    assert (first.table["n"].to_pylist(), list(first.errors)) == ([0, 0, 2, 2, 3, 3], [str(paths[1])])

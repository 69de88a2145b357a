import sys
import time
from functools import reduce

import pytest
from ray import cloudpickle

from jobs import calibrate, fit
from jobs.cli import main
from rayutils import pipeline
from rayutils.parcels import Parcel
from rayutils.session import session
from tests.support.corpora import labelled, mixture, write
from tests.support.server import KEY


@pytest.fixture(scope="module")
def shared_ray():
    """One Ray for the scans of a module, which join it as they would a cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CURVESCAN_API_KEY", KEY)  # a cluster's nodes hold the key themselves
        with session(None, cpus=2, gpus=0):
            yield


@pytest.fixture
def without_actors(shared_ray, monkeypatch):
    """The pools' stages run in this process. For tests of what lies above Ray, since each actor takes 5 s to start."""

    def stream(sources, steps, *watchers):
        transforms = [cloudpickle.loads(cloudpickle.dumps(load))() for _, load in steps]
        for index, load in enumerate(load for source in sources for load in source.read()):
            table = load.table and reduce(lambda table, transform: transform(table), transforms, load.table)
            yield Parcel(index, table, load.errors, seconds=[0.1] * len(steps), began=time.time())

    monkeypatch.setattr(pipeline, "stream", stream)


@pytest.fixture(scope="module")
def judged(shared_ray, tmp_path_factory):
    """The options for verdicts on `mixture`, from a real fit and calibration that need no large model."""
    folder = tmp_path_factory.mktemp("judged")
    labels = {"label_column": "truth", "cpus": 1}
    fit(write(folder / "fit.parquet", mixture(100, 100, seed=100)), folder / "ensemble", members="ngrams", **labels)
    texts = write(folder / "known.parquet", mixture(700, 200, seed=101))
    calibrate(texts, folder / "calibration", ensemble=folder / "ensemble", **labels)
    return {"ensemble": folder / "ensemble", "calibration": folder / "calibration", "cpus": 1}


@pytest.fixture
def curvescan(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in a folder with a corpus. Gives its exit code, output and errors."""
    write(tmp_path / "in/a.parquet", labelled(8))

    def call(*arguments, **options):
        flags = [part for name, value in options.items() for part in ("--" + name.replace("_", "-"), value)]
        monkeypatch.setattr(sys, "argv", ["curvescan", *map(str, [*arguments, *flags])])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit, monkeypatch.context() as inside:
            inside.chdir(tmp_path)
            main()
        return exit.value.code, *capsys.readouterr()

    return call

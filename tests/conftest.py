import os

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # before torch loads: two workers' spinning threads halve the speed

import hypothesis
import pytest

from tests.support import models
from tests.support.server import KEY, serving

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")

SLOWEST_FILES = ("test_embedded_ray", "test_cli", "test_experiments", "test_scan", "test_cluster", "test_default")


def pytest_collection_modifyitems(items):
    """Slow files first, so that neither worker is left with one at the end."""
    items.sort(key=lambda item: (item.path.stem not in SLOWEST_FILES, "detectors" in item.path.parts))


@pytest.fixture(scope="session")
def scorer(tmp_path_factory):
    return models.causal(tmp_path_factory.mktemp("models") / "first")


@pytest.fixture(scope="session")
def other_scorer(tmp_path_factory):
    return models.causal(tmp_path_factory.mktemp("models") / "second", "llama", seed=1)


@pytest.fixture(scope="session")
def filler(tmp_path_factory):
    return models.filler(tmp_path_factory.mktemp("models") / "filler")


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return models.classifier(tmp_path_factory.mktemp("models") / "classifier")


@pytest.fixture
def server(scorer, monkeypatch):
    monkeypatch.setenv("CURVESCAN_API_KEY", KEY)
    with serving(scorer) as running:
        yield running

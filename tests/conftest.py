import hypothesis
import pytest

from tests.support import models
from tests.support.server import KEY, serving

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")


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

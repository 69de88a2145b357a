import pytest

from rayutils.session import session
from tests.support.server import KEY


@pytest.fixture(scope="module")
def shared_ray():
    """One Ray for the scans of a module, which join it as they would a cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CURVESCAN_API_KEY", KEY)  # a cluster's nodes hold the key themselves
        with session(None, cpus=2, gpus=0):
            yield

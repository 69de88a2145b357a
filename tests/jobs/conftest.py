import pytest

from rayutils.session import session


@pytest.fixture(scope="module")
def shared_ray():
    """One Ray for the scans of a module, which join it as they would a cluster."""
    with session(None, cpus=2, gpus=0):
        yield

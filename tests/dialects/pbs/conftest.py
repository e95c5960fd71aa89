import pytest

from tests.dialects.pbs.torque import Torque


@pytest.fixture(scope="module")
def torque(start_module_cluster):
    options = "--nodes", 3, "--cpus", 8, "--mem", "16G", "--gpus", 1
    return Torque(start_module_cluster(*options, kill_wait=1))

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
import torch
from launcher import Launcher

# The networks here are tiny, and a second thread only waits on the first.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # for the scripts that tests start


@pytest.fixture(scope="session")
def smac_data():
    folder = os.environ.get("PETTINGTIMAT_SMAC_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PETTINGTIMAT_SMAC_DATA does not name the folder of StarCraft II recordings")
    return Path(folder)


@pytest.fixture(scope="session")
def warm_launcher():
    with closing(Launcher()) as launcher:
        yield launcher


@pytest.fixture
def launcher(warm_launcher):
    yield warm_launcher
    if warm_launcher.pid:
        warm_launcher.stop(signal.SIGKILL)

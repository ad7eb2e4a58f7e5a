import logging
import os

import pytest

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and so do their ranks


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="leave the GPUs visible, for engine/test_cuda.py")


def pytest_configure(config):
    """The other tests expect a CPU's exact results and start more ranks than a machine may have GPUs."""
    if not config.getoption("--cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def warnings_logged(caplog):
    """Returns the text of the package's warnings so far."""
    return lambda: "\n".join(record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)

import matplotlib
import pytest
from helpers import cohort
from matplotlib import pyplot
from threadpoolctl import threadpool_limits

matplotlib.use("agg")
threadpool_limits(1)


@pytest.fixture
def data():
    return cohort()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")

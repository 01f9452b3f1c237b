import numpy as np
import pytest
import torch as th
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
th.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seed_global_generators():
    np.random.seed(0)
    th.manual_seed(0)

import gc

import numpy as np

from reducer.graph.store import Store
from reducer.sandbox.executor import Executor
from reducer.subjects.runs import RunOptions, run_case
from reducer.subjects.runtime import Runtime
from tests.helpers import case_of, chain, noise


def test_a_run_that_outlives_its_executor_removes_no_file_of_the_next(tmp_path):
    case = case_of(chain(1, shape="4096")).replace(feeds={"t0": Store(tmp_path / "store").put(noise(4096))})
    runs = []
    for _ in range(2):
        with Executor(tmp_path) as executor:
            runs.append(run_case(executor, Runtime("reference"), case, RunOptions(60)))
    del runs[0]
    gc.collect()
    np.testing.assert_allclose(runs[0].outputs["t1"].array(), np.tanh(noise(4096)), rtol=1e-5)

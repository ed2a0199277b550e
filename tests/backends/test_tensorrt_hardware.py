"""TensorRT on a GPU: `pytest -m tensorrt`. A process takes seconds to start there, so the tests share one."""

import struct
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from reducer.base.failure import Difference, Failure, Kind, Stage
from reducer.bundle.script import Repro
from reducer.graph.case import Profile
from reducer.graph.save import self_contained, write_arrays
from reducer.sandbox.executor import CannotDo
from reducer.sandbox.worker.protocol import CANNOT_RUN
from reducer.subjects.runs import RunOptions
from reducer.subjects.runtime import Runtime
from tests.helpers import HAS_GPU, case_of, noise, pipeline

pytestmark = pytest.mark.tensorrt
IMAGE = "g (float[2,5,3,4] x) => (float[2,5,3,4] y) { [first] t = Relu(x)  [second] y = Add(t, x) }"
X = noise(2, 5, 3, 4)
Y = np.maximum(X, 0) + X


@pytest.fixture(scope="module", params=["trt", "trt-rtx"])
def name(request, runner):
    if not (HAS_GPU and Runtime(request.param).installed):
        pytest.skip(f"needs an NVIDIA GPU and {request.param}")
    assert CANNOT_RUN not in runner.executor.versions(Runtime(request.param).launch)
    return request.param


@pytest.fixture
def prepared(name, runner):
    def prepare(graph, settings="", profiles=None, **arrays):
        runtime, case = Runtime.parse(f"{name}:{settings}"), case_of(graph, opset=16)
        feeds = {key: runner.store.put(array) for key, array in arrays.items()}
        case = case.replace(
            feeds=feeds, profiles=profiles or {}, options=runtime.backend.bound_options(runtime.options, case)
        )
        return pipeline(runner.executor, runtime, runner.references), case

    return prepare


def outputs(subject, case, **options):
    try:
        run = subject.run(case, RunOptions(300, **options))
    except CannotDo as error:
        if "has no setting" not in str(error):
            raise
        pytest.skip(str(error))
    assert run.executed, run.reply.message + run.reply.log
    return {key: tensor.array() for key, tensor in run.outputs.items()}


def test_dynamic_shapes_and_int64(prepared):
    graph = "g (float[N,4] x, int64[4] k) => (float[N,4] y, int64[4] j) { y = Relu(x)  j = Add(k, k) }"
    got = outputs(*prepared(graph, profiles={"x": Profile((1, 4), (4, 4), (8, 4))}, x=noise(3, 4), k=np.arange(4)))
    assert got["y"].tolist() == np.maximum(noise(3, 4), 0).tolist()
    assert got["j"].dtype == np.int64 and got["j"].tolist() == [0, 2, 4, 6]


def test_a_shape_that_depends_on_the_data(prepared):
    got = outputs(*prepared("g (float[4] x) => (int64[1,M] y) { y = NonZero(x) }", x=np.float32([0, 2, 0, 3])))
    assert got["y"].tolist() == [[1, 3]]


def test_scalars_and_masks(prepared):
    graph = "g (float[3] x) => (float y, bool z) <float k = {5}> { y = ReduceSum<keepdims = 0>(x)  z = Greater(y, k) }"
    got = outputs(*prepared(graph, x=np.float32([1, 2, 3])))
    assert (got["y"].shape, float(got["y"]), got["z"].dtype, bool(got["z"])) == ((), 6, bool, True)


def test_a_shape_tensor_is_fed_and_named_in_the_trtexec_line(prepared):
    subject, case = prepared(
        "g (float[6] x, int32[2] s) => (float[A,B] y) { l = Cast<to = 7>(s)  y = Reshape(x, l) }",
        x=noise(6),
        s=np.int32([2, 3]),
    )
    assert outputs(subject, case)["y"].tolist() == noise(6).reshape(2, 3).tolist()
    assert "--optShapes=s:2x3" in subject.commands(case)[1]


def test_bf16(prepared):
    subject, case = prepared(
        "g (bfloat16[4] x) => (bfloat16[4] y) { y = Add(x, x) }", x=np.arange(4).astype(ml_dtypes.bfloat16)
    )
    if failure := subject.run(case, RunOptions(300, Stage.PARSE)).failure:
        pytest.skip(f"this release cannot parse it: {failure.message}")
    assert outputs(subject, case)["y"].tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    "settings",
    [
        "fp16,constraints=obey,layers=*:fp16+second:fp32,layer-outputs=fir*:fp16",
        "tactics=-CUDNN-CUBLAS+CUBLAS_LT,sparsity",
        "fp16,input-formats=fp16/hwc8,output-formats=fp16/chw2",
        "input-formats=fp32/chw32,output-formats=fp32/hwc",
    ],
)
def test_a_setting_leaves_the_result_right(settings, prepared):
    got = outputs(*prepared(IMAGE, settings, x=X))["y"]
    assert got.dtype == np.float32 and np.allclose(got, Y, atol=0.01)
    assert ("fp16" in settings) == (got != Y).any()


def test_int8_builds_with_made_up_ranges_and_is_right_with_a_calibration_cache(prepared, tmp_path):
    subject, case = prepared(IMAGE, "best", x=X)
    assert outputs(subject, case)["y"].shape == Y.shape
    lines = [f"{tensor}: {struct.pack('>f', 8 / 127).hex()}" for tensor in "xty"]
    (tmp_path / "calib").write_text("\n".join(["TRT-8600-EntropyCalibration2", *lines]))
    got = outputs(*prepared(IMAGE, f"int8,calib={tmp_path}/calib,constraints=prefer,layers=*:int8", x=X))["y"]
    assert abs(got - Y).max() < 0.2


def test_a_shared_timing_cache_can_be_given_as_the_users_and_is_not_written(prepared, runner, name, tmp_path):
    if not Runtime(name).backend.times_kernels:
        pytest.skip("it times no kernels")
    first, again = (outputs(*prepared(IMAGE, x=x), reuse=True)["y"] for x in (X, -X))
    assert first.tolist() == Y.tolist() and again.tolist() == (np.maximum(-X, 0) - X).tolist()
    measured = next(runner.executor.scratch.rglob("timing.cache")).read_bytes()
    (tmp_path / "cache").write_bytes(measured)
    assert outputs(*prepared(IMAGE, f"timing-cache={tmp_path}/cache", x=X))["y"].tolist() == Y.tolist()
    assert (tmp_path / "cache").read_bytes() == measured


def test_each_kind_of_script_runs_and_passes_a_healthy_model(prepared, tmp_path):
    subject, case = prepared(IMAGE, x=X)
    (tmp_path / "model.onnx").write_bytes(self_contained(case).SerializeToString())
    write_arrays(case.feeds, tmp_path / "inputs.npz")
    np.savez(tmp_path / "expected.npz", y=Y)
    failures = [
        Failure(Kind.ERROR, Stage.BUILD, message="no such error"),
        Failure(Kind.CRASH, Stage.RUN, "SIGSEGV", 11),
        Failure(Kind.HANG, Stage.BUILD),
        Failure(Kind.NAN, Stage.RUN, "reference", difference=Difference("y")),
        Failure(Kind.MISMATCH, Stage.RUN, "values", difference=Difference("y", atol=1e-3)),
    ]
    for failure in failures:
        script = Repro(case, failure, subject.script(case, failure), subject.messages, 300, 1).script()
        (tmp_path / f"{failure.kind}.py").write_text(script)
    running = [subprocess.Popen([sys.executable, tmp_path / f"{failure.kind}.py"]) for failure in failures]
    assert [process.wait() for process in running] == [0] * 5


def test_a_wild_access_is_that_cases_failure_and_the_next_case_runs(prepared):
    graph = (
        "g (float[4,4] x, int32[1,1] i, float[1,4] u) => (float[4,4] y) { l = Cast<to = 7>(i)  y = ScatterND(x, l, u) }"
    )
    subject, case = prepared(graph, x=noise(4, 4), i=np.int32([[1 << 28]]), u=noise(1, 4))
    run = subject.run(case, RunOptions(300))
    if run.executed:
        pytest.skip("this release checks the index, or the address happened to be mapped")
    assert run.failure.stage is Stage.RUN and subject.messages.is_device_fault(run.failure.message), run.reply
    assert outputs(*prepared(IMAGE, x=X))["y"].tolist() == Y.tolist()

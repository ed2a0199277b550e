"""The pieces of `repro.py`. They must run on Python 3.8."""

from string import Template


def fill(template: str, **values: str) -> str:
    return Template(template).substitute(values)


FRAME = '''\
#!/usr/bin/env python3
"""Reproduce a failure of model.onnx. Needs $needs.

Exit status: 1 it fails, 0 it passes, 2 cannot tell.
"""

${standard}import sys
import traceback
from pathlib import Path
$imports
HERE = Path(__file__).resolve().parent


$body


if __name__ == "__main__":
    try:
        sys.exit($main)
    except Exception:
        traceback.print_exc()
        sys.exit(2)
'''

IMPORTS = """
try:
    $lines
except ImportError as error:
    print(error)
    sys.exit(2)
"""

ORT_RUN = """
def run(provider, level$parameters):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
$setup    session = ort.InferenceSession(str(HERE / "model.onnx"), options, providers, enable_fallback=False$disabled)
    if session.get_providers()[0] != provider:
        raise RuntimeError(provider + " is not available")
    inputs = dict(np.load(HERE / "inputs.npz"))
    $execute
"""

ORT_PRELOAD = """\
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
"""

ORT_CONFIG = """\
    for key, value in config.items():
        options.add_session_config_entry(key, value)
"""

ORT_LIBRARIES = """\
    for library in filter(None, os.environ.get("CUSTOM_OPS", "").split(os.pathsep)):
        options.register_custom_ops_library(library)
"""

ORT_CHOICE = "    providers = [(provider, provider_options)]\n"
ORT_CUDA_NEXT = '    providers += ["CUDAExecutionProvider"] * (provider == "TensorrtExecutionProvider")\n'

ORT_PLUGIN = """
BUILT_IN = {device.ep_name for device in ort.get_ep_devices()}
ort.register_execution_provider_library("plugin", $library)
PLUGIN = [device for device in ort.get_ep_devices() if device.ep_name not in BUILT_IN][:1]
"""

ORT_PLUGIN_CHOICE = """\
    providers = None if provider == PLUGIN[0].ep_name else [provider]
    if providers is None:
        options.add_provider_for_devices(PLUGIN, provider_options)
"""

ORT_EXECUTE = "return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))"

ORT_RAW = '''
def run_raw(session, inputs):
    """numpy has no bf16 or float8. inputs.npz holds bf16 as float32, and float8 as its bits."""
    types, feeds, outputs = $types, {}, {}
    for name, array in inputs.items():
        if types.get(name) == 16:
            array = np.array(array.view(np.uint32) >> 16, np.uint16)
        if name in types:
            feeds[name] = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, types[name])
        else:
            feeds[name] = ort.OrtValue.ortvalue_from_numpy(array)
    for output, value in zip(session.get_outputs(), session.run_with_ort_values(None, feeds)):
        if value.element_type() < 16:
            outputs[output.name] = value.numpy()
            continue
        data = np.frombuffer(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), np.uint8)
        if value.element_type() == 16:
            data = (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(value.shape())
        outputs[output.name] = data
    return outputs
'''

REFERENCE_RUN = """
def run():
    session = onnx.reference.ReferenceEvaluator(str(HERE / "model.onnx"))
    inputs = dict(np.load(HERE / "inputs.npz"))
    for name, declared in zip(session.input_names, session.input_types):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
        if name in inputs:  # 8-bit floats are stored as their bits.
            inputs[name] = inputs[name].view(dtype) if inputs[name].dtype == np.uint8 else inputs[name].astype(dtype)
    return dict(zip(session.output_names, session.run(None, inputs)))
"""

TRT_RUN = """
def run():
$plugins    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger, "")
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network = builder.create_network((0 if explicit_batch is None else 1 << int(explicit_batch))$typed)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(HERE / "model.onnx")):
        raise RuntimeError("\\n".join(str(parser.get_error(i)) for i in range(parser.num_errors)))
    config = builder.create_builder_config()
$configure    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("the build failed")
"""

TRT_PLUGINS = """\
    for library in filter(None, os.environ.get("PLUGINS", "").split(os.pathsep)):
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
"""

TRT_EXECUTE = """\
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)

    def stored_as(name):  # numpy has no bf16, so the .npz files hold it as float32.
        dtype = engine.get_tensor_dtype(name)
        return {"BF16": np.uint16, "FP8": np.uint8}.get(dtype.name) or trt.nptype(dtype)

    feeds, outputs, declared = {}, {}, $declared
    for name, array in np.load(HERE / "inputs.npz").items():
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            bits = array.view(np.uint32) >> 16 if stored_as(name) is np.uint16 else array
            feeds[name] = FormattedArray(np.ravel(bits).astype(stored_as(name)).view(np.uint8), array.shape)
    with TrtRunner(engine) as runner:
        for name, raw in runner.infer(feeds, check_inputs=False, return_raw_buffers=True).items():
            array = np.array(raw.array).view(stored_as(name))
            if stored_as(name) is np.uint16:
                array = (array.astype(np.uint32) << 16).view(np.float32)
            outputs[name] = array.astype(declared.get(name) or array.dtype).reshape(tuple(raw.shape))
    return outputs
"""

TRT_PROFILE = """
    ranges = $ranges  # min, opt and max; any other input keeps the shape of its value
    inputs, profile = np.load(HERE / "inputs.npz"), builder.create_optimization_profile()
    dynamic = [x for x in map(network.get_input, range(network.num_inputs)) if x.is_shape_tensor or -1 in x.shape]
    for x in dynamic:
        if x.is_shape_tensor:
            profile.set_shape_input(x.name, *ranges.get(x.name, [inputs[x.name].astype(int).ravel().tolist()] * 3))
        else:
            profile.set_shape(x.name, *ranges.get(x.name, [inputs[x.name].shape] * 3))
    if dynamic:
        config.add_optimization_profile(profile)
"""

ERROR = """
def main():
    try:
        $call
    except Exception as error:
        print(error)
        return 1 if all(text in str(error) for text in $expected) else 2
    print("$passed")
    return 0
"""

ERROR_IN_LOG = """
def main():
    if "--child" in sys.argv:
        $call
        sys.exit(0)
    # Part of the message goes only to stderr, so the work is done in a child process.
    child = subprocess.run([sys.executable, __file__, "--child"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    log = child.stdout.decode(errors="replace")
    print(log + ("$passed" if child.returncode == 0 else ""))
    if child.returncode == 0:
        return 0
    return 1 if all(text in log for text in $expected) else 2
"""

CRASH = """
def main():
    if "--child" in sys.argv:  # Pass this yourself to run it in a debugger.
        $call
        sys.exit(0)
    try:
        status = subprocess.run([sys.executable, __file__, "--child"], timeout=$timeout).returncode
        print("$passed" if status == 0 else "ended with status %d" % status)
    except subprocess.TimeoutExpired:
        status = None
        print("no answer in $timeout s")
    return {$status: 1, 0: 0}.get(status, 2)
"""

NAN_ALONE = """
def main():
    actual = $actual
    print(actual)
    failed = not np.isfinite(actual.astype(float)).all()
    return int(failed)
"""

COMPARE = """
def main():
    actual = $actual
    expected = $expected
    print("actual", actual.dtype, actual.shape, actual, sep="\\n")
    print("expected", expected.dtype, expected.shape, expected, sep="\\n")
$test
    print("FAILS" if failed else "passes")
    return int(failed)
"""

NAN_TEST = "    failed = (~np.isfinite(actual.astype(float)) & np.isfinite(expected.astype(float))).any()"
SHAPE_TEST = "    failed = (actual.shape, actual.dtype) != (expected.shape, expected.dtype)"
EQUAL_TEST = "    failed = not np.array_equal(actual, expected)"
CLOSE_TEST = """
    failed = actual.shape != expected.shape or not np.allclose(
        actual, expected, rtol=$rtol, atol=$atol, equal_nan=True
    )"""

COMMAND = """
def main():
    model, inputs = str(HERE / "model.onnx"), str(HERE / "inputs.npz")
    private = HERE / "private.json"  # The command names its author's files, so it is not in the zip.
    command = sys.argv[1:] or (json.loads(private.read_text())["check"] if private.exists() else None)
    if not command:
        print("usage: repro.py COMMAND...   where {} stands for the model and {inputs} for its inputs")
        return 2
    command = [word.replace("{inputs}", inputs).replace("{}", model) for word in command]
    try:
        status = $call.returncode
    except subprocess.TimeoutExpired:
        status = None
    return {$status: 1, 0: 0}.get(status, 2)
"""

IN_MIRROR = '''
def run_in_mirror(command, timeout):
    """The command reads polygraphy_debug.onnx. It runs among links to the current folder's files."""
    with tempfile.TemporaryDirectory() as folder:
        files = {entry.name: entry for entry in Path.cwd().iterdir()}
        files["polygraphy_debug.onnx"] = HERE / "model.onnx"
        for name, target in files.items():
            Path(folder, name).symlink_to(target)
        return subprocess.run(command, timeout=timeout, cwd=folder)
'''

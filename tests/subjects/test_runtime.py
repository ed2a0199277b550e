import pytest

from reducer.subjects.backend import Workload
from reducer.subjects.runtime import Runtime


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("ort-trt:ep.trt_profile_min_shapes=a:1x3,b:2,fp16", {"ep.trt_profile_min_shapes": "a:1x3,b:2", "fp16": ""}),
        ('ort-cpu:session.optimization.x="A,B",opt=none', {"session.optimization.x": "A,B", "opt": "none"}),
        ("ort-cpu:session.intra_op_thread_affinities=1,2;3,4", {"session.intra_op_thread_affinities": "1,2;3,4"}),
        (r"trt:fp16,python=C:\env\python.exe", {"fp16": "", "python": r"C:\env\python.exe"}),
    ],
)
def test_values_may_hold_commas(text, settings):
    runtime = Runtime.parse(text)
    assert runtime.settings == settings and Runtime.parse(str(runtime)) == runtime


def test_only_another_groups_entry_loses_the_prefix():
    runtime = Runtime.parse("ort-cpu:session.inter_op.allow_spinning=0,session.mlas.x=1,session.use_env_allocators=1")
    assert {"session.inter_op.allow_spinning", "mlas.x", "session.use_env_allocators"} <= runtime.backend.task(
        runtime, Workload()
    )["config"].keys()


@pytest.mark.parametrize(
    ("key", "travels"),
    [
        ("ep.trt_int8_use_native_calibration_table", True),
        ("ep.do_copy_in_default_stream", True),
        ("ep.trt_profile_min_shapes", True),
        ("ep.trt_context_memory_sharing_enable", True),
        ("session.use_env_allocators", True),
        ("ep.trt_engine_cache_enable", False),
        ("ep.trt_extra_plugin_lib_paths", False),
        ("ep.trt_int8_calibration_table_name", False),
        ("ep.trt_dump_subgraphs", False),
        ("ep.user_compute_stream", False),
        ("ep.gpu_external_alloc", False),
        ("session.ep.context_enable", False),
    ],
)
def test_only_options_that_touch_files_or_addresses_stay_out_of_a_bundle(key, travels):
    assert (key in Runtime("ort-trt", {key: "1"}).portable.settings) == travels

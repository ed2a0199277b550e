"""What the rest of the tool needs to know about a runtime.

A backend registers an instance in the entry point group `onnx_reducer.backends`, under the name that `--runtime` takes.
It must import neither its runtime nor onnx at its top: workers start while the coordinator still imports onnx.
"""

from reducer.subjects.roles.computing import Computing
from reducer.subjects.roles.filing import Filing, system_fields
from reducer.subjects.roles.reading import LogReading, Reading
from reducer.subjects.roles.running import DEVICE, NO_BLAS_THREADS, Demo, Options, Purpose, Setting, Workload, libraries
from reducer.subjects.roles.varying import Varying

# All that a backend needs to import.
__all__ = [
    "DEVICE", "NO_BLAS_THREADS", "Backend", "Demo", "LogReading", "Options", "Purpose", "Setting", "Workload",
    "libraries", "system_fields",
]  # fmt: skip


class Backend(Computing, Reading, Varying, Filing):
    """Subclass this, and give it a `product` and a `driver`. Override what you need of each role in `roles/`."""

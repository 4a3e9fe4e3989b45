"""The deployment libraries, imported with their telemetry off. Each would otherwise report its use to its maker."""

import os
import sys
from functools import cache
from typing import Any

from visionkit.errors import import_extra


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()  # Windows has a second channel
    return runtime


def import_openvino(package: str = "openvino") -> Any:
    """`openvino` or `nncf`. Both send an event as they are imported, unless their telemetry package cannot be."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_extra(package, "openvino")


@cache
def openvino_core() -> Any:
    """The one `Core`. Each installs a signal stack, and several that end out of order leave a freed one in use."""
    return import_openvino().Core()

"""The table of tasks."""

from typing import Any

from visionkit.detection.task import DetectionTask
from visionkit.errors import require_choice
from visionkit.saliency.task import SaliencyTask
from visionkit.task import Task

# Data is offered to them in this order.
TASKS: dict[str, Task[Any, Any]] = {"saliency": SaliencyTask(), "detection": DetectionTask()}


def get_task(name: str) -> Task[Any, Any]:
    require_choice("task", name, TASKS)
    return TASKS[name]

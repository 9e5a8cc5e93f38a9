"""A core graph as steps over buffers: fusion, layouts, state and memory. It knows no language.

A target rewrites the graph until only primitives and its own `Kernel` nodes are left, and has it
lowered. Each later stage changes the steps in place, and `format_steps` prints any of them.
"""

from onnxsmith.schedule.capabilities import Capabilities
from onnxsmith.schedule.epilogues import fuse_epilogues
from onnxsmith.schedule.memory import MemoryPlan, plan_memory
from onnxsmith.schedule.pipeline import Pipeline, Schedule
from onnxsmith.schedule.rows import fuse_rows
from onnxsmith.schedule.text import format_steps

__all__ = [
    "Capabilities",
    "MemoryPlan",
    "Pipeline",
    "Schedule",
    "format_steps",
    "fuse_epilogues",
    "fuse_rows",
    "plan_memory",
]

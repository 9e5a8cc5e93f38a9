"""Core graphs as firmware: C99 for one model of fixed sizes, with no library of kernels under it.

It shares the scheduler with the rest of the C target. Each step then becomes a function with its
sizes as constants: `convolutions` writes the layers, from a tile of `tiles`, and `loops` the rest.
"""

from onnxsmith.schedule import Pipeline, fuse_epilogues, fuse_rows
from onnxsmith.targets.c.firmware import forms
from onnxsmith.targets.c.firmware.frames import split_frames
from onnxsmith.targets.c.firmware.overlaps import find_leads
from onnxsmith.targets.c.firmware.sorting import sort_in_place
from onnxsmith.targets.c.firmware.sources import context_bytes, write_sources, write_weights
from onnxsmith.targets.c.peepholes import cheapen_casts
from onnxsmith.targets.c.target import Target

__all__ = ["PIPELINE", "context_bytes", "write_sources", "write_weights"]

PIPELINE = Pipeline[Target](
    {
        "opened": forms.open_composites,
        "frames": split_frames,
        "integers": forms.keep_integers,
        "forms": forms.choose_forms,
    },
    {
        "epilogues": fuse_epilogues,
        "rows": fuse_rows,
        "sorts": sort_in_place,
        "casts": cheapen_casts,
    },
    leads=find_leads,
)

"""Many cases side by side in one model, so that one run of the C compiler serves them all."""

from collections import defaultdict
from dataclasses import dataclass

import onnx
import pytest

from tests.support.standard import Case, stays_in_python

#: Cases with like names have like loops, which are compiled once.
_MOST_CASES = 60


@dataclass(frozen=True)
class Batch:
    cases: list[Case]

    def __str__(self):
        return f"{self.cases[0].name}-{self.cases[-1].name}"

    def model(self):
        """Each name starts with that of its case, so that an error tells which it is."""
        parts = [_prefixed(case.model, _prefix(n, case)) for n, case in enumerate(self.cases)]
        merged = onnx.ModelProto(ir_version=max(part.ir_version for part in parts))
        merged.opset_import.extend(parts[0].opset_import)
        for part in parts:
            merged.graph.MergeFrom(part.graph)
            merged.functions.extend(part.functions)
        return merged

    def check(self, run):
        """`run` takes the feeds of `model` to its outputs."""
        failures = []
        for runs in zip(*(case.runs for case in self.cases), strict=True):
            feeds = {
                _prefix(n, case) + name: value
                for n, (case, (given, _)) in enumerate(zip(self.cases, runs))
                for name, value in given.items()
            }
            results = iter(run(feeds))
            for case, (_, wanted) in zip(self.cases, runs):
                try:
                    case.assert_outputs([next(results) for _ in case.model.graph.output], wanted)
                except AssertionError as error:
                    failures.append(f"{case.name}: {error}")
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)


def batches(cases):
    """Cases that need Python are kept from the others, which must then run without it."""
    alike = defaultdict(list)
    for case in sorted(cases, key=lambda case: case.name):
        opsets = frozenset((entry.domain, entry.version) for entry in case.model.opset_import)
        alike[opsets, len(case.runs), stays_in_python(case)].append(case)
    return [
        Batch(group[start : start + _MOST_CASES])
        for group in alike.values()
        for start in range(0, len(group), _MOST_CASES)
    ]


def _prefix(number, case):
    return f"{case.name}_{number}_"


def _prefixed(model, prefix):
    model = onnx.compose.add_prefix(model, prefix)
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = prefix + dim.dim_param
    return model

"""`onnxsmith simplify`."""

from __future__ import annotations

from dataclasses import asdict

from onnxsmith.cli import options, rewriting
from onnxsmith.cli.printing import format_bytes, print_json, print_table, progress


def simplify(
    model: options.Model,
    inputs: options.Inputs = None,
    output: options.Output = None,
    dims: options.Dims = None,
    shapes: options.Shapes = None,
    values: options.Values = None,
    cut_inputs: options.CutInputs = None,
    outputs: options.Outputs = None,
    only: rewriting.Only = None,
    without: rewriting.Without = None,
    max_rank: rewriting.MaxRank = None,
    no_check: rewriting.NoCheck = False,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Make a model smaller at the same opset, and check that its outputs stay the same.

    The result goes to MODEL.simplified.onnx unless -o says otherwise.
    """
    from onnxsmith.verbs.rewrite.destination import destination
    from onnxsmith.verbs.rewrite.simplify_file import simplify_file

    keywords = options.keywords(dims, shapes, values, outputs)
    starts = options.split_list(cut_inputs or "")
    limits = {"only": only, "without": without, "max_rank": max_rank}
    with destination(model, output, "simplified", force) as output, progress("simplifying"):
        before, after, comparison = simplify_file(
            model, output, limits, starts, check=not no_check, feeds=inputs, seed=seed, **keywords
        )
    if json:
        counts = {"before": asdict(before), "after": asdict(after)}
        print_json({"output": output, **counts, "check": rewriting.check_as_json(comparison)})
        return
    sides = before, after
    rows: list[list[object]] = [
        [name, *(side.operators.get(name, 0) for side in sides)]
        for name in {**before.operators, **after.operators}
    ]
    rows.append(["all nodes", *(sum(side.operators.values()) for side in sides)])
    rows.append(["weights", *(format_bytes(side.weight_bytes) for side in sides)])
    rows.append(["on disk", *(format_bytes(side.file_bytes) for side in sides)])
    print_table(["", "before", "after"], rows)
    rewriting.print_outcome(comparison, output)

"""`quantize`: a model with narrower weights and arithmetic, in standard ONNX."""

from __future__ import annotations

import os
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, Unpack, get_args, overload

import onnx
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.engine.targets import ENGINES
from onnxsmith.errors import InputError, UnsupportedError
from onnxsmith.files.write import output_format
from onnxsmith.operators import trace_model
from onnxsmith.options import check_keywords
from onnxsmith.options.checks import as_flag, check_paths, one_of
from onnxsmith.rewrites.defaults import overridable
from onnxsmith.rewrites.quantize import Float16, Int4, Int8, Scheme, prepare_model
from onnxsmith.verbs.quantize.samples import Samples, gather_samples, hold_out
from onnxsmith.verbs.quantize.trials import Progress, Trials
from onnxsmith.verbs.rewrite.destination import returned_or_saved

Kind: TypeAlias = Literal["int8", "int4", "float16"]
Activations: TypeAlias = Literal["auto", "static"]

_SCHEMES: dict[str, type[Scheme]] = {"int8": Int8, "int4": Int4, "float16": Float16}


class Keywords(TypedDict, total=False):
    samples: Samples | None
    max_error: float | None
    activations: Activations
    per_tensor: bool
    symmetric: bool
    target: str
    progress: Progress | None


@dataclass
class Report:
    #: How each node that could be quantised was treated, by its name.
    methods: dict[str, str]
    #: How many samples there were for the calibration, and how many were kept out of it.
    calibrated_on: int
    held_out: int
    #: Of the weights of the model as it was given.
    bytes_before: int
    #: Relative to the float model's outputs, if it was measured.
    error: float | None = None
    #: The same with each layer quantised alone, greatest first.
    ranking: dict[str, float] = field(default_factory=dict)


@overload
def quantize(
    model: files.Source, to: Kind = "int8", *, output: None = None, **options: Unpack[Keywords]
) -> onnx.ModelProto: ...


@overload
def quantize(
    model: files.Source,
    to: Kind = "int8",
    *,
    output: str | os.PathLike[str],
    **options: Unpack[Keywords],
) -> None: ...


def quantize(
    model: files.Source,
    to: Kind = "int8",
    *,
    output: str | os.PathLike[str] | None = None,
    **options: Unpack[Keywords],
) -> onnx.ModelProto | None:
    """A smaller and quicker copy of the model, with the same inputs and outputs.

    Args:
        model: A path, bytes or a `ModelProto`. It is never modified.
        to: "int8" for weights and activations, "int4" for weights alone, or "float16".
        output: Where to write the model, instead of returning it.
        samples: Typical inputs: `.npz` files, a folder of them, or any iterable of dicts by name.
            "int8" needs them, and the others are better with them.
        max_error: Leave the fewest layers in float that keep the outputs' relative error this low.
        activations: "static" forbids scales that are found at run time.
        per_tensor: One scale for a weight, in place of one for each channel.
        symmetric: Signed activations with a zero point of 0.
        target: What runs the samples: "cpu", or "reference", which needs no C compiler.
        progress: Is called with what is being done, the steps done and their number.
    """
    check_paths(output=output)
    if output is not None:
        output_format(Path(output))
    check_keywords(options, Keywords)
    quantised, _ = quantised_model(model, to, **options)
    return returned_or_saved(quantised, output)


def quantised_model(
    source: files.Source,
    to: Kind,
    *,
    samples: Samples | None = None,
    max_error: float | None = None,
    activations: Activations = "auto",
    per_tensor: bool = False,
    symmetric: bool = False,
    target: str = "cpu",
    progress: Progress | None = None,
    measure: bool = False,
) -> tuple[ir.Model, Report]:
    """The errors are in the report if `measure` or `max_error` asks for them."""
    choices = {
        "static": one_of(*get_args(Activations))("activations", activations) == "static",
        "per_tensor": as_flag("per_tensor", per_tensor),
        "symmetric": as_flag("symmetric", symmetric),
    }
    _check(one_of(*get_args(Kind))("to", to), samples is not None, max_error, any(choices.values()))
    one_of(*ENGINES)("target", target)
    progress = progress or (lambda *_: None)
    progress("reading", 0, 0)
    model = files.load(source)
    size = files.stored_bytes(model)
    prepare_model(model, _SCHEMES[to])
    with tempfile.TemporaryFile() as spool:
        found = []
        if samples is not None:
            ports = trace_model(model, lenient=True).inputs
            found = gather_samples(samples, ports, overridable(model), spool)
        trials = Trials(target, progress, *hold_out(found))
        observe = None if samples is None else trials.observe
        scheme: Scheme
        if to == "int8":
            scheme = Int8(model, trials.observe, **choices)
        else:
            scheme = Int4(model, observe) if to == "int4" else Float16(model, observe)
        if not scheme.methods:
            raise UnsupportedError(f"nothing can be quantised to {to}: that takes {scheme.TAKES}")
        used = len(trials.calibration)
        report = Report(dict(scheme.methods), used, len(found) - used, size)
        if samples is None or not (measure or max_error is not None):
            return scheme.quantised(scheme.methods), report
        report.ranking = {} if to == "float16" else trials.rank(scheme)
        return _within(max_error, scheme, trials.errors(scheme), report), report


def _check(to: str, has_samples: bool, max_error: object, has_choices: bool) -> None:
    if has_choices and to != "int8":
        raise InputError(f"static, per-tensor and symmetric are choices for int8, not for {to}")
    if max_error is not None:
        if isinstance(max_error, bool) or not (
            isinstance(max_error, Real) and float(max_error) > 0
        ):
            raise InputError(f"the greatest error must be a number above 0, not {max_error!r}")
        if to == "float16":
            raise InputError("a greatest error is for int8 and int4, not for float16")
    if not has_samples and (to == "int8" or max_error is not None):
        need = "int8" if to == "int8" else "a greatest error"
        raise InputError(f"{need} needs samples of the inputs: .npz files, a folder or feeds")


def _within(
    max_error: float | None, scheme: Scheme, measure: Callable[[ir.Model], float], report: Report
) -> ir.Model:
    """Leaves the worst layers in float, and finds how many by halving."""
    names: Sequence[str] = list(report.ranking or scheme.methods)
    errors: dict[int, float] = {}

    def is_enough(spared: int) -> bool:
        errors[spared] = measure(scheme.quantised(set(names[spared:])))
        return max_error is None or errors[spared] <= max_error

    spared = 0 if is_enough(0) else bisect_left(range(len(names)), True, 1, key=is_enough)
    if spared == len(names):
        least = min(errors.values())
        raise InputError(
            f"even one quantised layer gives an error of {least:.2g}, above {max_error:g}"
        )
    report.error = errors[spared]
    report.methods |= dict.fromkeys(names[:spared], "float")
    return scheme.quantised(set(names[spared:]))

"""`onnxsmith.verify`: check a target or a model against another, and find where they part."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from onnxsmith import files
from onnxsmith.core.dtypes import FLOAT16
from onnxsmith.engine.source import Model, Source
from onnxsmith.errors import InputError, OnnxsmithWarning, UnsupportedError
from onnxsmith.options import Options, RunKeywords
from onnxsmith.options.checks import check_paths, check_tables
from onnxsmith.rewrites.draws import fix_draws, fixable_draws
from onnxsmith.verbs.comparing.differences import Difference
from onnxsmith.verbs.comparing.layers import Layer
from onnxsmith.verbs.comparing.samples import Scale
from onnxsmith.verbs.comparing.tolerance import default_tolerance
from onnxsmith.verbs.comparing.trials import TrialSearch
from onnxsmith.verbs.verify import divergence
from onnxsmith.verbs.verify.judging import TargetAndJudge
from onnxsmith.verbs.verify.rival import narrow_types

#: Sizes that fill a vector, that leave a remainder, and that are larger than a tile.
_SCALES = Scale(1, 16), Scale(2, 7), Scale(3, 37)


@dataclass(frozen=True)
class Trial:
    """One set of inputs."""

    shapes: dict[str, list[int]]
    #: One for each output, but for those that depend on random draws.
    differences: list[Difference]

    @property
    def ok(self) -> bool:
        return not any(item.problem for item in self.differences)

    def __str__(self) -> str:
        shapes = [f"{name} {shape}" for name, shape in self.shapes.items()]
        inputs = ", ".join([*shapes[:3], "..."] if len(shapes) > 3 else shapes) or "no inputs"
        if problems := [f"output {item}" for item in self.differences if item.problem]:
            return f"{inputs}: {'; '.join(problems[:3])}"
        if not self.differences:
            return f"{inputs}: nothing to compare"
        worst = max(self.differences, key=lambda item: item.error)
        excuse = f" {worst.excuse}" if worst.excuse else ""
        return f"{inputs}: the outputs agree to {worst.error:.1e}{excuse}"


@dataclass(frozen=True)
class Verification:
    """True if the outputs agree in every trial, and the trials put them to the test."""

    trials: list[Trial]
    #: The outputs that were not compared, since they depend on random draws.
    random: list[str]
    #: The first node whose result differs.
    divergence: str | None
    #: Where a NaN in the outputs first appears.
    first_nan: str | None
    #: The folder that holds the diverging node as a model, with its inputs.
    saved: Path | None
    #: Why the trials prove nothing, although they agree.
    unchecked: str | None = None
    #: The error at each layer in the last trial, if it was asked for or two models differ.
    layers: list[Layer] = field(default_factory=list)
    #: The random nodes in whose place both sides had the same fixed numbers.
    fixed_draws: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.unchecked and all(trial.ok for trial in self.trials)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        notes = {
            "Not checked": self.unchecked,
            "Given the same draws on both sides": ", ".join(self.fixed_draws),
            "Not compared, being random": ", ".join(self.random),
            "First to diverge": self.divergence,
            "Adds the most": self._worst_layer(),
            "First NaN": self.first_nan,
            "Saved for a bug report in": self.saved,
        }
        lines = [*self.trials, *(f"{title}: {text}" for title, text in notes.items() if text)]
        return "\n".join(map(str, lines))

    def _worst_layer(self) -> str | None:
        worst = max(self.layers, key=lambda layer: layer.added or 0, default=None)
        if worst is None or not worst.added or repr(worst.tensor) in (self.divergence or ""):
            return None
        return f"{worst.node!r} ({worst.operator}), with {worst.added:.1e}"


def verify(
    model: Model,
    against: Model = "reference",
    *,
    target: str = "cpu",
    inputs: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    layers: bool = False,
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
    force: bool = False,
    **options: Unpack[RunKeywords],
) -> Verification:
    """Compare a model's outputs on a target with those of a judge.

    Args:
        model: A path, bytes or a `ModelProto`.
        against: "reference", "onnxruntime", or another model, which runs on the reference target.
        target: What runs `model`.
        inputs: Inputs by name. Any others are random, at several sizes.
        tolerance: For floats, as a share of each element's scale; 1e-3 for float32, and
            float16's 1e-2 with `precision="fast"`.
        layers: Measure the error at each layer, even if the outputs agree.
        seed: Of the random inputs.
        output: A folder for the first node that diverges, as `model.onnx` and `inputs.npz`.
        force: Let those two replace files of the user's.

    The other keywords are those of `compile`. The judge "reference" takes them too, and so has
    the same compressed `weights`; but it computes in float32 whatever the `precision`.
    """
    check_tables(inputs=inputs)
    check_paths(output=output)
    checked = Options.check(options, RunKeywords)
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"the seed must be a whole number, 0 or more, not {seed!r}")
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise InputError(f"the tolerance must be 0 or more, not {tolerance!r}")
    judge = against if against in ("reference", "onnxruntime") else Source(against)
    if judge == "reference" and target == "reference":
        raise InputError("the reference target cannot be its own judge: name another")
    if tolerance is None and checked.precision:
        tolerance = default_tolerance(FLOAT16)
    source, draws = _with_fixed_draws(Source(model), seed)
    if isinstance(judge, Source):
        judge, _ = _with_fixed_draws(judge, seed)
    sides = _sides(source, judge, target, checked, tolerance)
    folder = Path(output) if output else None
    return replace(_try(sides, inputs or {}, seed, layers, folder, force), fixed_draws=draws)


def _with_fixed_draws(source: Source, seed: int) -> tuple[Source, list[str]]:
    """The model that is run in its place, and the random nodes that this one lacks."""
    if not fixable_draws(source.load().graph):
        return source, []
    model = files.load(source.path or source.content())
    fixed = fix_draws(model, seed)
    try:
        return source.edited(files.to_proto(model)), fixed
    except UnsupportedError:  # It is too large for a message.
        return source, []


def _try(
    sides: TargetAndJudge,
    inputs: Mapping[str, Any],
    seed: int,
    layers: bool,
    output: Path | None,
    force: bool,
) -> Verification:
    """Run trials until one fails."""
    trials, random = [], dict[str, None]()
    first_nan = None
    rival = sides.judge.load() if isinstance(sides.judge, Source) else None
    search = TrialSearch(sides.subject(), inputs, seed, rival)
    names = [port.name for port in sides.subject().first.outputs]
    for feeds, computed in search.run(_SCALES):
        results = dict(zip(names, computed))
        found = sides.compare(feeds, results)
        random |= dict.fromkeys(name for name in results if name not in found)
        arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
        trials.append(Trial({name: list(x.shape) for name, x in arrays.items()}, [*found.values()]))
        with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
            if first_nan is None and any(map(divergence.has_nan, results.values())):
                first_nan = divergence.first_nan(sides, feeds)
            if not trials[-1].ok:
                by_layer = sides.rivals.by_layer(feeds) if sides.rivals else None
                if by_layer:
                    where, culprit = divergence.between_models(sides, feeds, by_layer)
                    table = by_layer.layers
                else:
                    culprit = divergence.locate(sides, feeds)
                    where, table = str(culprit or ""), _layers(sides, feeds) if layers else []
                saved = output if culprit else None
                if culprit and saved:
                    divergence.save(sides, culprit, saved, force)
                return Verification(
                    trials, list(random), where or None, first_nan, saved, None, table
                )
    unchecked = search.shortfall
    if not any(trial.differences for trial in trials):
        unchecked = "every output is random; name values from before the draws with --outputs"
    table = _layers(sides, feeds) if layers else []
    return Verification(trials, list(random), None, first_nan, None, unchecked, table)


def _sides(
    source: Source, judge: Any, target: str, options: Options, tolerance: float | None
) -> TargetAndJudge:
    """No target rounds narrow floats between nodes, so NumPy compares models that differ so."""
    if not isinstance(judge, Source):
        return TargetAndJudge(source, judge, target, options, tolerance)
    ours, theirs = narrow_types(source.load()), narrow_types(judge.load())
    if ours == theirs:
        return TargetAndJudge(source, judge, target, options, tolerance)
    tolerance = max(map(default_tolerance, ours | theirs)) if tolerance is None else tolerance
    return TargetAndJudge(source, judge, "reference", options, tolerance, rounds=True)


def _layers(sides: TargetAndJudge, feeds: Mapping[str, Any]) -> list[Layer]:
    with warnings.catch_warnings(action="ignore", category=OnnxsmithWarning):
        if sides.rivals:
            return sides.rivals.by_layer(feeds).layers
        return divergence.layers_on_target(sides, feeds)

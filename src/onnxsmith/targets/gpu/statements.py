"""Writes steps as Python for the host. `gpu` is a `runtime.gpu.context.Context`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from onnxsmith.core.graph import Requirement
from onnxsmith.schedule import Schedule, steps
from onnxsmith.schedule.capabilities import RESUMED
from onnxsmith.schedule.costs import traffic
from onnxsmith.schedule.terms import Buffer, View
from onnxsmith.shapes import Dim, Shape, format_dim, product, total
from onnxsmith.shapes.dims import Atom
from onnxsmith.targets.gpu import scalars
from onnxsmith.targets.gpu.calls import Attention, Product
from onnxsmith.targets.gpu.drift import Drift
from onnxsmith.targets.gpu.formulas import Argument, Report
from onnxsmith.targets.gpu.kernels import (
    Code,
    indented,
    write_attention,
    write_bundle,
    write_loop,
    write_product,
)

#: Bytes of a table entry, by which `Weights` numbers its buffers.
_ADDRESS = np.dtype(np.uintp).itemsize
_PREFIXES = {"temporary": "t", "returned": "t", "input": "in", "output": "out"}
_MOST_ORIGINS_SHOWN = 12
_ON_HOST = steps.Swap, steps.Fill, steps.Assign, steps.Read, steps.Poll, steps.Check


class Statements:
    """Collects, beside the statements that it returns, what they refer to."""

    def __init__(self, schedule: Schedule) -> None:
        self._memory, self.drift = schedule.memory, Drift(schedule)
        #: For each symbol of the inputs, the name of the first input that has it.
        self._owners = {name: x.params["name"] for x in schedule.call.inputs for name in x.binds}
        #: The name of each distinct kernel, by its parameters and its body.
        self.kernels: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}
        self.variables: dict[str, str] = {}
        self.buffers: dict[Buffer, str] = {}
        self.weights: dict[int, tuple[str, Dim]] = {}
        self.reports: dict[str, int] = {}
        #: How many times a kernel has been given one of them.
        self._checks = 0

    # Sizes.

    def variable(self, symbol: str) -> str:
        if symbol in RESUMED.symbols:
            return "gpu.notes['resumed']"
        # No other name ends in an underscore and a number.
        stem = re.sub(r"^[^a-zA-Z]+|[^\w]", "", symbol, flags=re.ASCII)[:24] or "size"
        return self.variables.setdefault(symbol, f"{stem}_{len(self.variables)}")

    def size(self, dim: Dim) -> str:
        return format_dim(dim, spell=self._atom)

    def sizes(self, shape: Sequence[Dim]) -> str:
        return f"({', '.join(map(self.size, shape))}{',' * (len(shape) == 1)})"

    def room(self, dim: Dim) -> str:
        """What a grid or a buffer is made for."""
        return self.size(dim) if self.drift.place(dim) is None else f"tiles.room({self.size(dim)})"

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "symbol":
            return self.variable(atom.name)
        args = list(map(self.size, atom.args))
        if atom.kind == "broadcast":
            return f"(max({', '.join(args)})*min({', '.join(args)}, 1))"
        if atom.kind != "floordiv":
            return f"{atom.kind}({', '.join(args)})"
        quotient = f"({args[0]})//({args[1]})"
        return (
            f"({quotient})"
            if isinstance(atom.args[1], int)
            else f"({quotient} if {args[1]} else 0)"
        )

    # Memory.

    def name(self, buffer: Buffer) -> str:
        if buffer.role == "weight":
            self.weights[buffer.index // _ADDRESS] = buffer.dtype.name, buffer.count
            return f"weights[{buffer.index // _ADDRESS}]"
        if buffer.role == "input":
            return f"inputs[{buffer.index}]"
        if buffer.role == "state" and buffer.on_host:
            return f"gpu.notes['sizes', {self._place(buffer)}]"
        return self.buffers.setdefault(
            buffer, f"{_PREFIXES.get(buffer.role, buffer.role)}{len(self.buffers)}"
        )

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        return self._memory.slots.get(buffer, 0), self._memory.offsets.get(buffer, 0)

    def view(self, view: View) -> str:
        layout = view.layout
        offset = "" if layout.offset == 0 else f", {self.size(layout.offset)}"
        shape, strides = self.sizes(layout.shape), self.sizes(layout.strides)
        return f"view({self.name(view.buffer)}, {shape}, {strides}{offset})"

    def reserve(self, buffer: Buffer, shape: Shape | None, keep: Dim = 0) -> str:
        """Without a shape, a state is taken up as the last call left it."""
        name, type = self.name(buffer), f"torch.{scalars.memory_type(buffer.dtype)}"
        count = None if shape is None else self.room(product(shape))
        kept = "" if keep == 0 else f", keep={self.size(keep)}"
        if buffer.role == "state":
            return f"{name} = gpu.state({self._place(buffer)}, {type}, {count}{kept})"
        if (start := self._memory.offsets.get(buffer)) is not None:
            end = start + buffer.count * buffer.dtype.itemsize
            return f"{name} = arena[{start}:{end}].view({type})"
        return f"{name} = gpu.slot({self._memory.slots[buffer]}, {type}, {count}{kept})"

    # Steps.

    def block(self, block: Sequence[steps.Step], signals: bool = False) -> list[str]:
        """If it `signals`, it tells the host when the last index has been checked."""
        last_uses = {
            buffer: step
            for step in block
            for inner in steps.flatten([step])
            for buffer in inner.buffers()
        }
        lines, returned, checked = [], [], None
        for step in block:
            checks = self._checks
            returned += [buffer for buffer in step.allocates if buffer.role == "returned"]
            planned = (
                buffer
                for buffer in step.allocates
                if buffer.role != "returned" and not buffer.on_host
            )
            if isinstance(step, steps.Loop | steps.Bundle | steps.Call):
                lines += ["", self._description(step)]
            lines += [self.reserve(buffer, buffer.extents) for buffer in planned]
            lines += self._action(step)
            lines += [f"del {self.name(b)}" for b in returned if last_uses.get(b) is step]
            returned = [buffer for buffer in returned if last_uses.get(buffer) is not step]
            checked = len(lines) if self._checks > checks else checked
        if signals and checked:
            lines.insert(checked, "gpu.signal()")
        return lines

    def rehearsal(self, block: Sequence[steps.Step]) -> Iterator[str]:
        """Only what the host does by itself."""
        for step in block:
            if isinstance(step, steps.Branch):
                then, otherwise = (list(self.rehearsal(side)) for side in step.blocks())
                yield from self._branch(step, then, otherwise)
            elif isinstance(step, _ON_HOST):
                yield from self._action(step)

    def _description(self, step: steps.Loop | steps.Bundle | steps.Call) -> str:
        match step:
            case steps.Call():
                name, flops, size = step.function, step.flops, traffic(step)
            case steps.Loop():
                name, flops, size = step.kind, 0, traffic(step)
            case steps.Bundle():
                name, flops, size = "maps", 0, total(map(traffic, step.loops))
        nodes = tuple(dict.fromkeys(o.name or f"{o.op_type}:{o.output}" for o in step.origins))
        costs = f"{self.size(flops)}, {self.size(size)}"
        return f"gpu.step({name!r}, {nodes[:_MOST_ORIGINS_SHOWN]!a}, {costs})"

    def _action(self, step: steps.Step) -> Iterator[str]:
        match step:
            case steps.Loop():
                if 0 not in (size for axis, size in enumerate(step.shape) if axis not in step.axes):
                    yield f"gpu.launch({self._launch(step.kind, write_loop(step, self.drift))})"
            case steps.Bundle():
                yield f"gpu.launch({self._launch('maps', write_bundle(step.loops, self.drift))})"
            case steps.Call(arguments=Product() as call, epilogue=steps.Loop() as epilogue):
                launch = self._launch("product", write_product(call, epilogue, self.drift))
                yield f"gpu.launch({launch}, PRECISION=gpu.precision)"
            case steps.Call(arguments=Attention() as call):
                launch = self._launch("attention", write_attention(call, self.drift))
                out, width = self.name(call.out.buffer), self.size(call.out.layout.shape[3])
                keywords = f"out={out}, width={width}, zeroed={call.zeroed!r}"
                yield f"calls.attention(gpu, {launch}, {keywords})"
            case steps.Call():
                yield from self._call(step)
            case steps.Copy():
                yield from self._copy(step)
            case steps.Reserve():
                yield self.reserve(step.target, step.shape, step.keep)
            case steps.Swap():
                yield f"gpu.swap({self._place(step.target)}, {self._place(step.source)})"
            case steps.Fill():
                yield f"{self.name(step.target)} = {self.sizes(step.values)}"
            case steps.Assign() if step.values:
                names = ", ".join(map(self.variable, step.values))
                yield f"{names} = {', '.join(map(self.size, step.values.values()))}"
            case steps.Read():
                yield f"{self.variable(step.symbol)} = {self._read(step)}"
            case steps.Draw():
                yield f"{self.variable(step.symbol)} = gpu.draw({step.seed})"
            case steps.Poll():
                yield "gpu.commit()"
            case steps.Check():
                yield from self.check(step.requirement)
            case steps.Branch():
                yield from self._branch(step, self.block(step.then), self.block(step.otherwise))
            case steps.Repeat():
                counter = self.variable(step.counter)
                limit = "" if step.trips is None else f" and {counter} < {self.size(step.trips)}"
                yield from (f"{counter} = 0", f"while {self.variable(step.proceed)}{limit}:")
                yield from indented(["gpu.poll()", *self.block(step.body), f"{counter} += 1"])

    def _branch(self, step: steps.Branch, then: list[str], otherwise: list[str]) -> list[str]:
        if not (then or otherwise):
            return []
        lines = [f"if {self.size(step.condition)}:", *indented(then or ["pass"])]
        return [*lines, "else:", *indented(otherwise)] if otherwise else lines

    def check(self, requirement: Requirement) -> list[str]:
        relations = requirement.condition.alternatives
        test = " or ".join(f"{self.size(r.left)} {r.op} {self.size(r.right)}" for r in relations)
        parts = [ascii(str(requirement))]
        for name in sorted(name for name in requirement.condition.symbols if name[0] != "$"):
            lead = "; here " if len(parts) == 1 else ", "
            parts += [ascii(f"{lead}{name} = "), f"str({self.variable(name)})"]
            parts += [ascii(f" in input {self._owners[name]!r}")] if name in self._owners else []
        return [f"if not ({test or False}):", f"    raise InputError({' + '.join(parts)})"]

    def _read(self, step: steps.Read) -> str:
        buffer, offset = step.source.buffer, self.size(step.source.layout.offset)
        value = (
            f"{self.name(buffer)}[{offset}]"
            if buffer.on_host
            else f"gpu.read({self.name(buffer)}, {offset})"
        )
        return f"min(max({value}, {step.limits[0]}), {step.limits[1]})" if step.limits else value

    def _copy(self, step: steps.Copy) -> Iterator[str]:
        count, first = product(step.source.layout.shape), step.source.layout.offset
        yield self.reserve(step.target, (step.at + count,), step.at)
        if count != 0:
            target, source = (
                f"{self.name(buffer)}[{self.size(start)}:{self.size(start + count)}]"
                for buffer, start in ((step.target, step.at), (step.source.buffer, first))
            )
            yield f"gpu.copy({target}, {source})"

    def _launch(self, kind: str, code: Code) -> str:
        """The kernel, its tiling and its arguments."""
        name = self.kernels.setdefault((code.parameters, code.body), f"{kind}{len(self.kernels)}")
        tiling = f"tiles.{code.tiling}({', '.join(map(self.room, code.sizes))})"
        return ", ".join([name, tiling, *map(self._argument, code.arguments)])

    def _argument(self, value: Argument) -> str:
        if isinstance(value, Drift):
            return "gpu.sizes"
        if isinstance(value, Report):
            self._checks += 1
            return f"gpu.report({self.reports.setdefault(value.place, len(self.reports))})"
        return self.name(value) if isinstance(value, Buffer) else self.size(value)

    def _call(self, step: steps.Call) -> Iterator[str]:
        fields = {name: value for name, value in vars(step.arguments).items() if value is not None}
        fields.pop("dtype", None)  # A library sees it in the operands.
        results = "".join(f"{self.name(b)} = " for b in step.allocates if b.role == "returned")
        yield f"{results}calls.{step.function}("
        yield from indented(["gpu,", *(f"{n}={self._field(v)}," for n, v in fields.items())])
        yield ")"

    def _field(self, value: object) -> str:
        match value:
            case View():
                return self.view(value)
            case tuple():
                return self.sizes(value)
            case str():
                return repr(value)
        return self.size(value)  # type: ignore[arg-type]

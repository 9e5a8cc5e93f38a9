"""Writes steps as C statements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass

from onnxsmith.core.dtypes import FLOAT32, INT64
from onnxsmith.core.graph import Origin, Requirement
from onnxsmith.schedule import steps, terms
from onnxsmith.schedule.costs import traffic
from onnxsmith.schedule.memory import MemoryPlan
from onnxsmith.schedule.terms import Buffer, View
from onnxsmith.shapes import Dim, Expr, Layout, product
from onnxsmith.targets.c import scalars, text
from onnxsmith.targets.c.epilogues import leaky_slope, split
from onnxsmith.targets.c.forms.gemm import DoubleGemm, Gemm
from onnxsmith.targets.c.loops import Address, Argument, Code, Context, write_loop
from onnxsmith.targets.c.sizes import Sizes
from onnxsmith.targets.c.target import Target
from onnxsmith.targets.c.text import indented

#: C compilers take more than linear time in the length of a function.
_STEPS_IN_A_FUNCTION = 40
_MOST_ORIGINS_SHOWN = 12
#: Operations and bytes that take long beside a look at the clock.
_WORK_WORTH_A_POLL = 100_000
#: The kernels whose header is not named as their arguments are.
_SOURCES = {
    "fast_attention": "fast_attention",
    "argsort": "search",
    "nonzero": "search",
    "suppress": "search",
}
PARAMETERS = "smith_context *context, sizes *n, void **data"


@dataclass(frozen=True)
class StepInfo:
    """What a profile says about a step."""

    name: str
    nodes: tuple[str, ...]


class Statements:
    """Collects, beside the statements that it returns, what they refer to."""

    def __init__(
        self, memory: MemoryPlan, target: Target, input_symbols: Mapping[str, str]
    ) -> None:
        self.memory, self.target = memory, target
        #: For each symbol of the inputs, the name of the first input that has it.
        self.input_symbols = input_symbols
        self.sizes = Sizes()
        self.variable, self.size = self.sizes.variable, self.sizes.formula
        #: Body -> name, of each distinct generated loop.
        self.loops: dict[tuple[str, ...], str] = {}
        self.loop_origins: dict[str, list[Origin]] = {}
        self.functions: list[list[str]] = []
        self.sources: set[str] = set()
        self.profile: list[StepInfo] = []

    def block(self, block: Sequence[steps.Step]) -> list[str]:
        if len(block) <= _STEPS_IN_A_FUNCTION:
            return [line for step in block for line in self.step(step)]
        calls = []
        for start in range(0, len(block), _STEPS_IN_A_FUNCTION):
            body = self.block(block[start : start + _STEPS_IN_A_FUNCTION])
            name = f"stage_{len(self.functions)}"
            head = f"static __attribute__((noinline)) int {name}({PARAMETERS}) {{"
            body = ["(void)n, (void)data;", *body, "return SMITH_OK;"]
            self.functions.append([head, *indented(body), "}"])
            calls.append(f"SMITH_TRY({name}(context, n, data));")
        return calls

    def step(self, step: steps.Step) -> list[str]:
        lines = [line for buffer in step.allocates for line in self.allocate(buffer)]
        lines[:0] = self.sizes.preparation()
        if isinstance(step, steps.Branch):
            return lines + self.branch(step)
        if isinstance(step, steps.Repeat):
            return lines + self.repeat(step)
        own = self.action(step)
        lines += [*self.sizes.preparation(), *own]
        self.sizes.forget(step.binds())
        return self.described(step, lines) if isinstance(step, steps.Loop | steps.Call) else lines

    def action(self, step: steps.Step) -> list[str]:
        match step:
            case steps.Loop():
                return self.loop(step)
            case steps.Call():
                return self.call(step)
            case steps.Copy():
                return self.copy(step)
            case steps.Reserve():
                has_slot = step.target in self.memory.slots
                return [self.reserve(step.target, step.shape, step.keep)] if has_slot else []
            case steps.Swap():
                return self.swap(step.target, step.source)
            case steps.Fill():
                target = self.address(step.target)
                return [f"({target})[{i}] = {self.size(v)};" for i, v in enumerate(step.values)]
            case steps.Assign():
                return self.assign(step.values)
            case steps.Read():
                value = f"*({self.pointer(step.source)})"
                if step.limits:
                    value = f"size_min(size_max({value}, {step.limits[0]}), {step.limits[1]})"
                return [f"{self.variable(step.symbol)} = {value};"]
            case steps.Draw():
                seed = "context->random_seed" if step.seed is None else f"{step.seed % 2**64}u"
                return [f"{self.variable(step.symbol)} = smith_random_key(context, {seed});"]
            case steps.Poll():
                return ["SMITH_TRY(smith_poll_now(context));"] * self.target.heap
        assert isinstance(step, steps.Check)
        return self.check(step.requirement)

    def nested(self, block: Sequence[steps.Step]) -> list[str]:
        with self.sizes.scope():
            return indented(self.block(block))

    def branch(self, step: steps.Branch) -> list[str]:
        head = f"if ({self.size(step.condition)}) {{"
        lines = [*self.sizes.preparation(), head, *self.nested(step.then)]
        return [*lines, "} else {", *self.nested(step.otherwise), "}"]

    def repeat(self, step: steps.Repeat) -> list[str]:
        counter, goes_on = self.variable(step.counter), self.variable(step.proceed)
        if step.trips is not None:
            goes_on += f" && {counter} < {self.size(step.trips)}"
        lines = [*self.sizes.preparation(), f"for ({counter} = 0; {goes_on}; {counter}++) {{"]
        self.sizes.forget(name for inner in steps.flatten([step]) for name in inner.binds())
        return [*lines, *self.nested(step.body), "    SMITH_TRY(smith_poll(context));", "}"]

    def described(self, step: steps.Loop | steps.Call, lines: list[str]) -> list[str]:
        name, flops = (
            (step.function, step.flops) if isinstance(step, steps.Call) else (step.kind, 0)
        )
        nodes = tuple(dict.fromkeys(o.name or f"{o.op_type}:{o.output}" for o in step.origins))
        lines = ["", *text.comment(_listed(step.origins) or "A copy"), *lines]
        if _may_fail(step):
            lines.append("SMITH_TRY(context->status);")
        moved = traffic(step)
        work = flops + moved + (product(step.shape) if isinstance(step, steps.Loop) else 0)
        if self.target.heap and not (isinstance(work, int) and work < _WORK_WORTH_A_POLL):
            lines.append("SMITH_TRY(smith_poll(context));")
        if self.target.profiled:
            costs = ", ".join(map(self.sizes.estimate, (flops, moved)))
            lines += self.sizes.preparation()
            lines.append(f"SMITH_DONE(context, {len(self.profile)}, {costs});")
            self.profile.append(StepInfo(name, nodes[:_MOST_ORIGINS_SHOWN]))
        return lines

    def check(self, requirement: Requirement) -> list[str]:
        relations = requirement.condition.alternatives
        test = " || ".join(f"{self.size(r.left)} {r.op} {self.size(r.right)}" for r in relations)
        names = sorted(name for name in requirement.condition.symbols if name[0] != "$")
        found = [
            f"{text.verbatim(name)} = #"
            + text.verbatim(
                f" in input {self.input_symbols[name]!r}" if name in self.input_symbols else ""
            )
            for name in names
        ]
        message = text.verbatim(str(requirement)) + (f"; here {', '.join(found)}" if found else "")
        numbers = f"(int64_t[]){{{', '.join(map(self.variable, names))}}}" if names else "NULL"
        failure = f"smith_fail(context, SMITH_REQUIREMENT, {text.string(message)}, {numbers})"
        return [f"if (!({test or 0}))", f"    return {failure};"]

    def assign(self, values: Mapping[str, Dim]) -> list[str]:
        if len(values) < 2:
            return [f"{self.variable(name)} = {self.size(dim)};" for name, dim in values.items()]
        lines = [f"const int64_t next[] = {{{', '.join(map(self.size, values.values()))}}};"]
        lines += [f"{self.variable(name)} = next[{index}];" for index, name in enumerate(values)]
        return ["{", *indented(lines), "}"]

    # Memory.

    def address(self, buffer: Buffer, offset: Dim = 0) -> str:
        if buffer.role in ("input", "output"):
            place = f"data[{buffer.index}]"
        elif buffer.role == "weight":
            place = f"(context->weights + {buffer.index})"
            place = f"*(const void *const *){place}" if self.target.weight_table else place
        elif buffer in self.memory.offsets:
            place = f"(context->arena + {self.memory.offsets[buffer]})"
        else:
            place = f"context->slots[{self.memory.slots[buffer]}].data"
        constant = "const " * (buffer.role in ("input", "weight"))
        start = f"({constant}{scalars.memory_type(buffer.dtype)} *){place}"
        if offset == 0:
            return start
        return (
            f"{start} + {offset}" if isinstance(offset, int) else f"{start} + ({self.size(offset)})"
        )

    def pointer(self, view: View) -> str:
        return self.address(view.buffer, view.layout.offset)

    def reserve(self, buffer: Buffer, extents: Sequence[Dim], keep: Dim = 0) -> str:
        known = buffer.dtype.itemsize * math.prod(n for n in extents if isinstance(n, int))
        factors = [f"{known}.0", *(f"({self.size(n)})" for n in extents if not isinstance(n, int))]
        slot, kept = self.memory.slots[buffer], self.size(keep * buffer.dtype.itemsize)
        return f"SMITH_TRY(smith_reserve(context, {slot}, {' * '.join(factors)}, {kept}));"

    def allocate(self, buffer: Buffer) -> list[str]:
        if buffer in self.memory.offsets or not self.target.heap:
            return []
        lines = [self.reserve(buffer, buffer.extents)]
        if buffer.role != "output":
            return lines
        lines.append(f"data[{buffer.index}] = context->slots[{self.memory.slots[buffer]}].data;")
        return [f"if (!data[{buffer.index}]) {{", *indented(lines), "}"]

    def copy(self, step: steps.Copy) -> list[str]:
        target, shape = step.target, step.source.layout.shape
        lines = []
        if target in self.memory.slots:
            extents = shape if step.at == 0 else [step.at + product(shape)]
            lines.append(self.reserve(target, extents, step.at))
        if (size := product(shape) * target.dtype.itemsize) != 0:
            places = f"{self.address(target, step.at)}, {self.pointer(step.source)}"
            lines.append(f"__builtin_memcpy({places}, (size_t)({self.size(size)}));")
        return lines

    def swap(self, target: Buffer, source: Buffer) -> list[str]:
        slots = self.memory.slots
        if target in slots:
            return [f"smith_swap(context, {slots[target]}, {slots[source]});"]
        return self.copy(steps.Copy(target, View(source, Layout.dense(source.extents))))

    # Kernels.

    def function(self, code: Code, kind: str, origins: Sequence[Origin]) -> str:
        name = self.loops.setdefault(code.body, f"smith_{kind}_{len(self.loops)}")
        self.loop_origins.setdefault(name, []).extend(origins)
        return name

    def loop_comment(self, name: str) -> list[str]:
        nodes = _listed(self.loop_origins[name])
        return text.comment(f"For {nodes}" if nodes else "A copy")

    def values(self, arguments: Sequence[Argument]) -> list[str]:
        def value(argument: Argument) -> str:
            if isinstance(argument, Address):
                return f"{{{self.address(argument.buffer, argument.offset)}}}"
            if isinstance(argument, str):
                message = text.verbatim(argument) + "index # is out of range for a size of #"
                return f"{{{text.string(message)}}}"
            return (
                "{context}"
                if isinstance(argument, Context)
                else f"{{.size = {self.size(argument)}}}"
            )

        return list(map(value, arguments))

    def loop(self, step: steps.Loop) -> list[str]:
        code = write_loop(step, self.target)
        name = self.function(code, step.kind, step.origins)
        # Two updates may meet, so a scatter stays on one thread: it claims to cost nothing.
        cycles = "0" if step.kind == "scatter" else str(code.cycles)
        if code.along != 1:
            cycles += f" * ({self.size(code.along)})"
        sizes = f"{self.size(code.rows)}, {self.size(code.columns)}, {cycles}"
        return [
            f"smith_run_loop(context, {name}, (smith_value[]){{",
            *indented(f"{value}," for value in self.values(code.arguments)),
            *text.wrapped(f"}}, {sizes});"),
        ]

    def call(self, step: steps.Call) -> list[str]:
        if isinstance(step.arguments, Gemm):
            head = "smith_gemm(context, &(smith_gemm_call){"
            return [head, *indented(self.call_fields(step)), "});"]
        self.sources.add(
            _SOURCES.get(step.function, struct := type(step.arguments).__name__.lower())
        )
        head = f"smith_{step.function}(context, &(smith_{struct}_call){{"
        return [head, *indented(self.call_fields(step)), "});"]

    def call_fields(self, step: steps.Call) -> list[str]:
        fields = dict(vars(step.arguments))
        if step.prologue:
            fields["slope"] = leaky_slope(step.prologue)
        if step.epilogue:
            fields["out"] = None if step.arguments.converts else step.result
            fields["out_stride"] = step.result.pitch if step.arguments.takes_bands else None
            fields["finisher" if step.arguments.converts else "epilogue"] = self.epilogue(step)
        if isinstance(step.arguments, Gemm):
            self.sources.add(kernel := step.arguments.kernel)
            fields["kernel"] = f"&smith_{kernel}"
            if isinstance(step.arguments, DoubleGemm):
                fields["out"] = f"(float *){self.pointer(step.arguments.out)}"
            if parameters := step.arguments.parameters:
                fields["parameters"] = f"&(smith_{kernel}_parameters){self.field(parameters)}"
        lines = []
        for name, value in fields.items():
            if isinstance(value, steps.Call):
                lines += [f".{name} = {{", *indented(self.call_fields(value)), "},"]
            elif value is not None and value != ():
                lines += text.wrapped(f".{name} = {self.field(value)},")
        return lines

    def epilogue(self, step: steps.Call) -> dict[str, object] | None:
        done, rest = split(step)
        fields: dict[str, object] = {"bias": done.bias, "residual": done.residual}
        if done.residual:
            fields["residual_stride"] = done.residual.layout.strides[0]
        if done.clamps:
            fields |= {"clamps": True, "low": done.low, "high": done.high}
        if rest:
            code = write_loop(rest, self.target, as_epilogue=True)
            name = self.function(code, "finish" if step.arguments.converts else "map", step.origins)
            values = ", ".join(self.values(code.arguments))
            fields |= {"rest": name, "values": f"(smith_value[]){{{values}}}"}
        return fields if any(value is not None for value in fields.values()) else None

    def field(self, value: object) -> str:
        if isinstance(value, View):
            return self.pointer(value)
        if isinstance(value, dict) or is_dataclass(value):
            items = (value if isinstance(value, dict) else vars(value)).items()
            return f"{{{', '.join(f'.{n} = {self.field(v)}' for n, v in items if v is not None)}}}"
        if isinstance(value, tuple):
            return f"{{{', '.join(map(self.field, value))}}}"
        if isinstance(value, bool | str):
            return value if isinstance(value, str) else str(value).lower()
        if isinstance(value, int | float):
            return scalars.literal(value, FLOAT32 if isinstance(value, float) else INT64)
        assert isinstance(value, Expr)
        return self.size(value)


def _listed(origins: Sequence[Origin]) -> str:
    """ONNX nodes for a comment: each by its operator, and its name or else its output."""
    nodes = list(dict.fromkeys(f"{o.op_type} '{o.name or o.output}'" for o in origins))
    more = len(nodes) - _MOST_ORIGINS_SHOWN
    return ", ".join(nodes[:_MOST_ORIGINS_SHOWN]) + f" and {more} more" * (more > 0)


def _may_fail(step: steps.Step) -> bool:
    """Whether it reads an index from data. A bad one leaves its status in the context."""
    if isinstance(step, steps.Call):
        return any(map(_may_fail, step.loops()))
    return isinstance(step, steps.Loop) and any(
        term.op == "index" for term in terms.walk(step.target, step.value)
    )

"""Writes a model's C files: its loops, the functions of `library.h`, and the kernels it needs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import resources

from onnxsmith.core.graph import Graph
from onnxsmith.schedule import Schedule
from onnxsmith.schedule.steps import Check
from onnxsmith.shapes import Dim, Expr, bounds, symbol_name, symbols_of
from onnxsmith.targets.c import text
from onnxsmith.targets.c.statements import Statements
from onnxsmith.targets.c.target import Target
from onnxsmith.targets.c.text import indented

#: Loops beyond this many lines go to files of their own, which build in parallel.
_LINES_IN_A_FILE = 700
_LOOP_PARAMETERS = (
    "const smith_value *values, int64_t row, int64_t row_end, int64_t first, int64_t last"
)
_STAGED_PARAMETERS = ", const int32_t *sums, int64_t stride"


def write_sources(schedule: Schedule, target: Target) -> dict[str, str]:
    """File names and their text."""
    graph, memory = schedule.call, schedule.memory
    owners = {name: node.params["name"] for node in graph.inputs for name in node.binds}
    writer = Statements(memory, target, owners)
    measure = _measure(graph, writer)
    run = _run(graph, writer, writer.block(schedule.steps))
    fields = [f"int64_t {field};" for field in writer.sizes.fields.values()] or ["char none;"]
    loops, files = _loops(writer)
    includes = ["library", "narrow", *sorted(writer.sources)]
    sections = [
        [f'#include "{name}.h"' for name in includes],
        ["/* The sizes of one call. */", "typedef struct {", *indented(fields), "} sizes;"],
        [
            f"const double smith_arena_bytes = {memory.arena_bytes}.0;",
            f"const int smith_slot_count = {memory.slot_count};",
        ],
        *loops,
        *writer.functions,
        measure,
        run,
        _describe(schedule, writer),
    ]
    files["model.c"] = _join(sections)
    support = ["runtime", "threads", "library"] if target.heap else ["runtime", "threads"]
    return files | kernel_files([*support, *writer.sources], target, files.values())


def kernel_files(
    names: Iterable[str], target: Target, generated: Iterable[str] = ()
) -> dict[str, str]:
    """These kernels, and every file that they or the generated sources include."""
    level = target.level
    settings = {
        "LANES": level.lanes,
        "TILE_VECTORS": level.tile_vectors,
        "THREADS": int(target.threaded),
        "HEAP": int(target.heap),
        "BYTE_DOT": 1 + ["unsigned", "signed", "saturating"].index(target.byte_product),
        "FLOAT16_PRODUCTS": int("float16 pairs" in target.instructions),
    }
    config = [f"/* The weights are packed for {level.name}, which these numbers describe. */"]
    config += [f"#define SMITH_{name} {value}" for name, value in settings.items()]
    config_file = {"config.h": _join([config])}
    roots = [f"{name}.c" for name in names]
    roots += [name for source in generated for name in _included(source)]
    files = with_includes(roots, kernel_text, _implementation)
    return dict(sorted((files | config_file).items()))


def with_includes(
    names: Iterable[str],
    read: Callable[[str], str | None],
    companions: Callable[[str], Iterable[str]] = lambda name: (),
) -> dict[str, str]:
    """Those of these files that `read` finds, all that they include, and the companions of each."""
    files, pending = {}, list(names)
    while pending:
        name = pending.pop()
        if name not in files and (source := read(name)) is not None:
            files[name] = source
            pending += [*_included(source), *companions(name)]
    return files


def _included(source: str) -> list[str]:
    return re.findall(r'^#include "(\w+\.h)"', source, re.MULTILINE)


def _implementation(header: str) -> list[str]:
    """The generated code implements most of `library.h`, and only some builds want the rest."""
    return [] if header == "library.h" else [header[:-1] + "c"]


@cache
def kernel_text(name: str) -> str | None:
    files = (resources.files(__package__) / folder / name for folder in ("kernels", "gemm"))
    return next((file.read_text() for file in files if file.is_file()), None)


def _join(sections: Iterable[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def _loops(writer: Statements) -> tuple[list[list[str]], dict[str, str]]:
    """What the main file says about the loops, and the files that hold them if it does not."""
    heads = [
        f"void {name}({_LOOP_PARAMETERS}{_STAGED_PARAMETERS * name.startswith('smith_finish')})"
        for name in writer.loops.values()
    ]
    functions = [[f"{head} {{", *indented(body), "}"] for head, body in zip(heads, writer.loops)]
    count = sum(map(len, functions)) // _LINES_IN_A_FILE
    linkage = "" if count else "static "
    functions = [
        [*writer.loop_comment(name), *text.wrapped(linkage + head), *rest]
        for name, (head, *rest) in zip(writer.loops.values(), functions)
    ]
    if not count:
        return functions, {}
    files = {
        f"loops_{index}.c": _join([['#include "narrow.h"'], *functions[index::count]])
        for index in range(count)
    }
    return [[f"{head};" for head in heads]], files


def _output_sizes(graph: Graph) -> Iterator[tuple[int, int | Expr, bool]]:
    """Each output size's place in `shapes`, its value, and whether the inputs' sizes decide it."""
    known = symbols_of(dim for node in graph.inputs for dim in node.shape)
    dims = (dim for node in graph.outputs for dim in node.shape)
    for index, dim in enumerate(dims, sum(len(node.shape) for node in graph.inputs)):
        yield index, dim, symbols_of([dim]) <= known


def _write_sizes(dims: Mapping[int, Dim], writer: Statements) -> list[str]:
    lines = [f"shapes[{index}] = {writer.size(dim)};" for index, dim in dims.items()]
    return writer.sizes.preparation() + lines


def _measure(graph: Graph, writer: Statements) -> list[str]:
    """The function that checks the inputs' sizes, and reads the symbols from them."""
    rules, body = [], []
    places: dict[str, int] = {}
    axes = [(node, axis, dim) for node in graph.inputs for axis, dim in enumerate(node.shape)]
    for index, (node, axis, dim) in enumerate(axes):
        subject = text.verbatim(f"axis {axis} of input {node.params['name']!r}") + " has size #"
        name, (low, high) = symbol_name(dim), bounds(dim)
        assert name is not None or isinstance(dim, int), "an input's size is a number or a symbol"
        if name in places:
            twin, message = places[name], f"{subject}, but {text.verbatim(name)} is #"
        else:
            twin, message = index, f"{subject}, not {low if low == high else f'{low} to {high}'}"
            if name is not None:
                places[name] = index
                body.append(f"{writer.variable(name)} = shapes[{index}];")
        rules.append(f"{{{low}, {high}, {twin}, {text.string(message)}}},")
    if rules:
        body[:0] = [
            "static const smith_size_rule rules[] = {",
            *indented(rules),
            "};",
            f"SMITH_TRY(smith_check_sizes(context, shapes, rules, {len(rules)}));",
        ]
    body += writer.block(list(map(Check, graph.guards.get(None, ()))))
    body += _write_sizes(
        {i: dim if known else -1 for i, dim, known in _output_sizes(graph)}, writer
    )
    return [
        "static int measure(smith_context *context, sizes *n, int64_t *shapes) {",
        *indented(
            [
                "void **data = NULL;",
                "(void)n, (void)shapes, (void)data;",
                "context->status = SMITH_OK;",
                *body,
            ]
        ),
        "    return SMITH_OK;",
        "}",
        "",
        "int smith_shapes(smith_context *context, int64_t *shapes) {",
        "    return measure(context, &(sizes){0}, shapes);",
        "}",
    ]


def _run(graph: Graph, writer: Statements, statements: list[str]) -> list[str]:
    known = symbols_of(dim for node in graph.inputs for dim in node.shape)
    body = ["sizes *const n = &(sizes){0};", "SMITH_TRY(measure(context, n, shapes));"]
    body += [
        f"data[{index}] = NULL;"
        for index, node in enumerate(graph.outputs, len(graph.inputs))
        if writer.target.heap and not symbols_of(node.shape) <= known
    ]
    body += ["SMITH_DONE(context, -1, 0, 0);"] * writer.target.profiled
    body += statements or ["(void)data;"]
    body += _write_sizes({i: dim for i, dim, early in _output_sizes(graph) if not early}, writer)
    head = "int smith_run(smith_context *context, void **data, int64_t *shapes) {"
    return [head, *indented([*body, "return SMITH_OK;"]), "}"]


def _describe(schedule: Schedule, writer: Statements) -> list[str]:
    graph = schedule.call
    description = {
        "inputs": [[node.dtype.name, len(node.shape)] for node in graph.inputs],
        "outputs": [[node.dtype.name, len(node.shape)] for node in graph.outputs],
        "weights": schedule.weights.size,
        "steps": [[step.name, step.nodes] for step in writer.profile],
    }
    encoded = json.dumps(description | ({"state": schedule.state} if schedule.state else {}))
    pieces = [text.string(encoded[start : start + 72]) for start in range(0, len(encoded), 72)]
    return [
        "const char *smith_describe(void) {",
        "    return",
        *indented(indented(pieces)),
        "    ;",
        "}",
    ]

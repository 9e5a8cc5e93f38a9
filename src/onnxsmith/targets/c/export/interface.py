"""A model's inputs and outputs as the members of C structs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnxsmith.core.dtypes import BOOL, FLOAT32, INT64, DType, dtype_name
from onnxsmith.core.graph import Node
from onnxsmith.runtime.ports import Port
from onnxsmith.runtime.strings import Labels
from onnxsmith.shapes import Shape, format_shape
from onnxsmith.targets.c import scalars, text
from onnxsmith.targets.c.export.quantisation import Grids

#: The keywords of C and C++, and the lower-case macros of compilers and common headers.
_RESERVED = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else emit enum errno explicit
    export extern false far float for friend goto i386 if imaginary inline int interface linux long
    mutable namespace near new noexcept noreturn not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signals signed sizeof
    slots small static static_assert static_cast stderr stdin stdout struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned
    using virtual void volatile while xor xor_eq""".split()  # noqa: SIM905
)
_MEANINGS = {
    ".present": "Whether the optional holds anything.",
    ".shapes": "A row of sizes for each element of the sequence; -1 ends one of lower rank.",
    ".rank": "The true rank of the output before it, whose shape has leading 1s to spare.",
}


@dataclass(frozen=True)
class Member:
    """One flat array."""

    #: As the model has it, and as C does.
    name: str
    field: str
    dtype: DType
    shape: Shape
    #: For people: `float32[batch, 3]`.
    type: str
    remark: str
    #: It says whether an optional is present.
    is_flag: bool
    #: It holds the true rank of the member before it.
    is_rank: bool
    #: It is an input that holds the codes of strings.
    is_coded: bool

    @property
    def rank(self) -> int:
        return len(self.shape)


def members(ports: Sequence[Port], nodes: Sequence[Node], side: str) -> list[Member]:
    """`side` is "input" or "output"."""
    parts = [(port, part) for port in ports for part in port.parts]
    fields = _fields([part.name for _, part in parts], side)
    return [
        Member(
            part.name,
            field,
            node.dtype,
            node.shape,
            dtype_name(node.dtype) + format_shape(node.shape),
            _remark(port, part.name, node.dtype),
            port.kind == "optional" and part is port.parts[0],
            port.has_rank_part and part is port.parts[1],
            side == "input" and part.dtype == "string",
        )
        for (port, part), field, node in zip(parts, fields, nodes, strict=True)
    ]


def _fields(names: Sequence[str], side: str) -> Iterator[str]:
    """In lower case, which keeps them clear of most macros."""
    taken = set()
    for name in names:
        stem = text.identifier(name).lower()
        if not stem[:1].isalpha():
            stem = f"{side}_{stem}".rstrip("_")
        field, count = stem + "_" * (stem in _RESERVED or stem.endswith("_t")), 1
        while field in taken:
            field = f"{stem}_{(count := count + 1)}"
        taken.add(field)
        yield field


def _remark(port: Port, part: str, dtype: DType) -> str:
    if meaning := _MEANINGS.get(part.removeprefix(port.name)):
        return meaning
    remarks = []
    if "sequence" in (port.kind, port.content):
        remarks.append("All elements of the sequence, one after another.")
    if dtype == BOOL:
        remarks.append("Each element is 0 or 1.")
    elif scalars.memory_type(dtype) != f"{dtype.name}_t" and dtype.name[-2:] not in ("32", "64"):
        remarks.append("Each integer holds the bits of one element.")
    return " ".join(remarks)


def declarations(struct: Sequence[Member], tables: Mapping[str, str]) -> str:
    """The body of a struct. `tables` has a sentence for each member that stands for labels."""
    blocks = []
    for member in struct:
        remark = tables.get(member.name, member.remark)
        lines = text.comment(f"{member.name}: {member.type}{remark and f'. {remark}'}")
        shape = f" int64_t shape[{member.rank}];" if member.rank else ""
        element = scalars.memory_type(member.dtype)
        lines.append(f"struct {{ const {element} *data;{shape} }} {member.field};")
        blocks.append("\n".join(text.indented(lines)))
    return "\n\n".join(blocks) or "    char none; /* The model has none. */"


def port_rows(struct: Sequence[Member], type: str) -> Iterator[str]:
    """The rows of `ports.h` for one struct."""
    for member in struct:
        dtype = member.dtype
        kind = dtype.kind if dtype.type.__module__ == "numpy" else "V"
        shape = f"offsetof({type}, {member.field}.shape)" if member.rank else "0"
        facts = f"'{kind}', {dtype.itemsize}, {member.rank}"
        yield f"    {{{text.string(member.name)}, {text.string(member.type)}, {facts},"
        roles = f"{int(member.is_flag)}, {int(member.is_rank)}, {int(member.is_coded)}"
        yield f"     offsetof({type}, {member.field}.data), {shape}, {roles}}},"


def vocabulary_rows(vocabulary: Sequence[str]) -> list[str]:
    """Each string with its length and its code, sorted by length and then by bytes."""
    spelt = (word.encode(errors="replace") for word in vocabulary)
    rows = sorted((len(word), word, code) for code, word in enumerate(spelt))
    return [f"{{{text.string(vocabulary[code])}, {size}, {code}}}" for size, _, code in rows]


def scales(inputs: Sequence[Member], outputs: Sequence[Member], grids: Grids, name: str) -> str:
    """Macros for the members that hold codes."""
    lines = []
    for side, struct in ("input", inputs), ("output", outputs):
        for member in struct:
            if grid := grids[f"{side}s"].get(member.name):
                stem = f"{name}_{side}_{member.field}".upper()
                lines.append(f"#define {stem}_SCALE {scalars.literal(grid.scale, FLOAT32)}")
                lines.append(f"#define {stem}_ZERO_POINT {scalars.literal(grid.zero, INT64)}")
    return "\n".join(lines)


def label_tables(
    outputs: Sequence[Member], labels: Mapping[str, Labels], name: str
) -> tuple[str, dict[str, str]]:
    """The definitions of the tables, and what to say of each output that has one."""
    shared = len({tuple(table.values) for table in labels.values()}) == 1
    definitions, sentences = {}, {}
    for member in outputs:
        if table := labels.get(member.name):
            stem = f"{name}_label" if shared else f"{name}_{member.field}_label"
            definitions[stem] = _label_table(stem, table.values)
            relation = "Indices into" if table.form == "index" else "A column for each of"
            sentences[member.name] = f"{relation} {stem}s."
    return "\n\n".join(definitions.values()), sentences


def _label_table(stem: str, values: Sequence[str | int]) -> str:
    element = "int64_t" if values and isinstance(values[0], int) else "char *const"
    items = [text.string(v) if isinstance(v, str) else scalars.literal(v, INT64) for v in values]
    return "\n".join(
        [
            f"#define {stem.upper()}_COUNT {len(values)}",
            f"static const {element} {stem}s[] = {{",
            *(f"    {item}," for item in items or ["NULL"]),
            "};",
        ]
    )

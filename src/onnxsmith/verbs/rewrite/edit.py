"""`edit`: change what a model takes and gives, and nothing else."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack, overload

import onnx
import onnx_ir as ir

from onnxsmith import files
from onnxsmith.errors import InputError
from onnxsmith.options import CutKeywords, Options, keywords_of
from onnxsmith.options.checks import as_flag, as_names, check_paths, check_tables
from onnxsmith.rewrites import cutting, joining
from onnxsmith.rewrites.editor import Editor
from onnxsmith.rewrites.inlining import inline_functions
from onnxsmith.rewrites.renaming import rename_dimensions, rename_values
from onnxsmith.verbs.comparing.compare import Comparison, compare_joined
from onnxsmith.verbs.rewrite.checked import check_rewritten, draft_file, refuse_if_different
from onnxsmith.verbs.rewrite.destination import returned_or_saved
from onnxsmith.verbs.rewrite.simplify import set_interface


class EditKeywords(CutKeywords, total=False):
    join: files.Source | None
    connect: Mapping[str, str] | None
    inline: bool
    add_outputs: Sequence[str] | None
    drop_unused_inputs: bool
    rename_dims: Mapping[str, str] | None
    rename: Mapping[str, str] | None


@dataclass(frozen=True)
class Edits:
    """The keywords, checked, in the order in which they are carried out."""

    join: files.Source | None
    connect: Mapping[str, str]
    inline: bool
    cut: Options
    add_outputs: Sequence[str]
    drop_unused_inputs: bool
    rename_dims: Mapping[str, str]
    rename: Mapping[str, str]

    @staticmethod
    def check(keywords: Mapping[str, Any]) -> Edits:
        own = {field.name for field in fields(Edits)}.intersection(keywords_of(EditKeywords))
        cut = Options.check({k: x for k, x in keywords.items() if k not in own}, EditKeywords)
        tables = {k: keywords.get(k) or {} for k in ("connect", "rename_dims", "rename")}
        check_tables(**tables)
        for keyword, table in tables.items():
            if not all(isinstance(name, str) and name for pair in table.items() for name in pair):
                raise InputError(f"{keyword} must be a dict from names to names, not {table!r}")
        if tables["connect"] and keywords.get("join") is None:
            raise InputError("connect needs a model to join")
        return Edits(
            join=keywords.get("join"),
            inline=as_flag("inline", keywords.get("inline")),
            cut=cut,
            add_outputs=as_names("add_outputs", keywords.get("add_outputs")) or (),
            drop_unused_inputs=as_flag("drop_unused_inputs", keywords.get("drop_unused_inputs")),
            **tables,
        )


@overload
def edit(
    model: files.Source, *, check: bool = True, output: None = None, **edits: Unpack[EditKeywords]
) -> onnx.ModelProto: ...


@overload
def edit(
    model: files.Source,
    *,
    check: bool = True,
    output: str | os.PathLike[str],
    **edits: Unpack[EditKeywords],
) -> None: ...


def edit(
    model: files.Source,
    *,
    check: bool = True,
    output: str | os.PathLike[str] | None = None,
    **edits: Unpack[EditKeywords],
) -> onnx.ModelProto | None:
    """A copy of the model with these edits, which are carried out in this order.

    Args:
        model: A path, bytes or a `ModelProto`. It is never modified.
        join: A second model, which reads the outputs of the first.
        connect: From outputs of the first to inputs of the second; by default, by name or in order.
        inline: Put the bodies of local functions in place of their calls.
        dims, shapes, values, inputs, outputs: As in `simplify`.
        add_outputs: The names of values that become further outputs.
        drop_unused_inputs: Remove the inputs on which no output depends.
        rename_dims: From old names of dimensions to new ones.
        rename: The same for inputs, outputs and other values.
        check: Run what was kept, and raise unless it gives the same values as before.
        output: A path to write the result to, instead of returning it. Needed past 2 GB.
    """
    check_paths(output=output)
    edited, _ = edited_model(model, Edits.check(edits), check=check)
    return returned_or_saved(edited, output)


def edited_model(
    source: files.Source, edits: Edits, *, check: bool, feeds: Sequence[str] = (), seed: int = 0
) -> tuple[ir.Model, Comparison]:
    """Each step that changes nodes is checked against the last. `feeds` name files of inputs."""
    model, cut = files.load(source), edits.cut.keywords(CutKeywords)
    named = [*edits.cut.cut_at, *edits.add_outputs]
    with draft_file() as joined, draft_file() as inlined:
        if edits.join is not None:
            second = files.load(edits.join)
            connected = joining.connections(model, second, edits.connect)
            joining.join(model, second, connected)
            files.inherit_files(model, second)
            if check:
                files.save(model, joined, external=True)
                refuse_if_different(compare_joined(source, edits.join, connected, joined, seed))
            source = joined
        inlines = edits.inline and bool(model.functions)
        if inlines:
            with Editor(model) as editor:
                inline_functions(editor)
        if (cutting.expose(model, named) or inlines) and check:
            check_rewritten(source, model, seed=seed)
            files.save(model, source := inlined, external=True)
        set_interface(model, **cut)
        if edits.add_outputs:
            cutting.add_outputs(model, edits.add_outputs)
        if edits.drop_unused_inputs:
            cutting.drop_unused_inputs(model)
        cut["outputs"] = [value.name for value in model.graph.outputs]
        rename_dimensions(model, edits.rename_dims)
        rename_values(model, edits.rename)
        if not check:
            return model, Comparison(unchecked="--no-check was given")
        return model, check_rewritten(source, model, feeds, seed, renamed=edits.rename, **cut)

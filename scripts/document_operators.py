"""Write docs/operators.md from the table of definitions and the standard's schemas."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from onnxsmith.operators.registry import DEFINITIONS
from onnxsmith.operators.survey import is_supported
from onnxsmith.opsets import newest_opset

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
PACKAGE = "onnxsmith.operators."

INTRODUCTION = """\
# Operators

<!-- Written by `python scripts/document_operators.py`. -->

These tables list the operators of ONNX up to opset {opset}, of `ai.onnx.ml` up to opset {ml_opset},
the experimental ones of opsets 1 to 9, and those of onnxruntime's own domains that onnxsmith knows.
A node of an older version is upgraded before it is traced, so one definition serves all the
versions in its row. Complex numbers are not supported.

An operator becomes native code unless its row has a note. Python runs between native segments, and
`compiled.interpreted` lists it. Lookups, labels and ZipMap are [mostly native](tabular.md).

| To check the operators | Run |
|---|---|
| all, on both targets | `pytest tests/standard` |
| on more random graphs | `ONNXSMITH_TEST_GRAPHS=2000 pytest tests/standard/test_differential.py` |

## onnxruntime's kernels that remain

Every operator of the CPU provider of onnxruntime 1.32 is supported, except these.

| Operators | Why |
|---|---|
{remaining}

These forms of supported operators are refused:

| Operator | Form |
|---|---|
| Attention, QAttention | `do_rotary`, `past_present_share_buffer` |
| CausalConvWithState, LinearAttention, GatedDeltaNet | several states; ragged batches |
| GroupQueryAttention | windowed and quantised caches |
| MatMulBnb4 | `transB=0` |
| MatMulNBits, QMoE | weights that are prepacked for CUDA |
| MoE, QMoE | `use_sparse_mixer`, `swiglu_limit_after_activation`; weights of 3 bits, FP4 or FP8 |

Some inputs and attributes that serve GPU kernels are refused too.
MatMulBnb4's weights are expanded to float32 when the model is compiled.

## Where onnxruntime gives another answer

onnxsmith follows the standard in these cases, and onnxruntime 1.32 does not.

| Case | onnxsmith | onnxruntime |
|---|---|---|
| A dilated pool with `auto_pad` SAME | pads for the dilated kernel | pads less, and gives less |
| A pool's window is larger than its padded input | an empty result, or an error | may give one |
| Slice with a negative step and the greatest int64 as its end | empty | runs to the front |
| TreeEnsemble with `post_transform` 1 | softmax | logistic |
| StringNormalizer changes the case of a non-ASCII letter | as Python does | by the locale |
| NonZero of a scalar | shape `[0, n]` | shape `[1, n]` |

Where the standard's text, its function bodies and the engines disagree:

- Clip leaves an infinity alone on a side that has no bound. onnxruntime makes it finite.
- A dilated AveragePool with `ceil_mode` and `count_include_pad` counts what `ceil_mode` adds, as
  the standard's test does. onnxruntime does not.
- Concat skips an input of length 0 along its axis whatever its other sizes, as onnxruntime does.
  It is refused if its length is 0 only in some calls, and it alone has a constant size on another
  axis or the model is compiled with `state`.
- Squeeze with an empty list of axes removes every axis of size 1, as onnxruntime does.
"""

#: Why these operators, or this whole domain, run in onnxruntime and have no definition here.
REMAINING = {
    "com.microsoft.nchwc": "The size of a block of channels depends on the processor, and the file"
    " does not say which it was saved for. Use the original model, or save it at"
    " `ORT_ENABLE_EXTENDED`",
    "BeamSearch GreedySearch Sampling WhisperBeamSearch": "Each is a whole generation loop around"
    " other models, which `convert_generation` adds. Compile the decoder itself, and call it as a"
    " [stream](decoding.md)",
    "MatMulFpQ4": "Its weights are in a private layout of onnxruntime's AVX-512 kernel. The"
    " quantiser writes MatMulNBits",
    "SparseToDenseMatMul": "Its input is a sparse tensor",
    "VarlenCausalConvWithState VarlenNGramHashMapping": "They serve an engine that batches"
    " requests continuously. No optimiser or quantiser writes them",
    "AttnLSTM BifurcationDetector GatherPacked MaxpoolWithMask NGramHashMapping"
    " WordConvEmbedding": "Made for particular models. No optimiser or quantiser writes them",
}

NOTES = {
    "Python": "CastMap DictVectorizer RegexFullMatch StringConcat StringNormalizer StringSplit"
    " Tokenizer",
    "Python; needs the `images` extra": "ImageDecoder",
    "Python for strings": "MurmurHash3",
}


def unsupported_kernels() -> set[str]:
    """What the installed onnxruntime runs and onnxsmith does not, named as in `REMAINING`."""
    return {
        kernel.op_name if kernel.domain in ("", "com.microsoft") else kernel.domain
        for kernel in get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider"
        and not is_supported(kernel.domain, kernel.op_name, kernel.version_range[0])
    }


def page() -> str:
    versions: dict[tuple[str, str], list[int]] = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.domain, schema.name].append(schema.since_version)
    modules = {key: item.function.__module__ for key, item in DEFINITIONS.items()}
    built_in = {key: module for key, module in modules.items() if module.startswith(PACKAGE)}
    notes = {name: note for note, names in NOTES.items() for name in names.split()}

    def table(domain: str) -> Iterator[str]:
        yield f"## {domain or 'ai.onnx'}\n"
        yield "| Operator | Versions | Definition | Note |\n|---|---|---|---|"
        for key in sorted(key for key in {*versions, *built_in} if key[0] == domain):
            known = [version for version in sorted(versions[key]) if is_supported(*key, version)]
            if key in built_in:
                file = built_in[key].removeprefix(PACKAGE).replace(".", "/")
                source = f"[{file}](../src/onnxsmith/operators/{file}.py)"
            elif known:
                has_successor = onnx.defs.get_schema(key[1], domain=domain).deprecated
                source = "upgraded to its successor" if has_successor else "the standard's body"
            else:
                source = "**not supported**"
            cells = key[1], ", ".join(map(str, known)), source, notes.get(key[1], "")
            yield f"| {' | '.join(cells)} |"
        yield ""

    domains = sorted({domain for domain, _ in (*versions, *built_in)})
    remaining = (f"| {', '.join(names.split())} | {why} |" for names, why in REMAINING.items())
    opening = INTRODUCTION.format(
        opset=newest_opset(), ml_opset=newest_opset("ai.onnx.ml"), remaining="\n".join(remaining)
    )
    return "\n".join([opening, *(line for domain in domains for line in table(domain))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

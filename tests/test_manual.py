"""The examples in the README and docs, on small models in place of the large ones they name."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer

import onnxsmith
from onnxsmith import cli
from onnxsmith.operators.registry import DEFINITIONS
from tests.support.models import assert_same, model, normal, run_onnxruntime

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CLASSIFIER = runpy.run_path(str(ROOT / "examples" / "make_model.py"))["make_model"]()
DECODER = model(
    """(int64[1, n] input_ids, int64[1, total] attention_mask, int64[1, n] position_ids,
        float[1, past, 32] "past_key_values.0") => (logits, "present.0") {
        logits = Gather(embeddings, input_ids)
        "present.0" = Concat<axis = 1>("past_key_values.0", logits)
    }""",
    embeddings=normal(4096, 32),
)
#: Examples with these words are only parsed. They are excerpts, need a GPU, start other engines,
#: cross-compile, empty the cache of the other tests, replace onnxruntime, or show a refusal.
NOT_RUN = re.compile(
    r'^@operator|^class |"cuda"|--target gpu|--peers|--static|cache clear'
    r"|replace_onnx|text\.onnx",
    re.MULTILINE,
)


def examples(page):
    """Each block of Python and each command of ours, in order, with its language."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            yield language, block
        elif language in ("sh", "console"):
            lines = re.findall(r"^(?:\$ )?onnxsmith (.*)", block.replace("\\\n", " "), re.M)
            yield from (("sh", line) for line in lines)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """An empty working folder. Operators that a page defines are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    before = dict(DEFINITIONS)
    yield tmp_path
    DEFINITIONS.clear()
    DEFINITIONS.update(before)


def run_page(page):
    """The variables that its Python leaves."""
    scope = {"__name__": "manual", "onnxsmith": onnxsmith, "image": normal(2, 1, 28, 28)}
    scripts = re.findall(r"^python (examples/make_detector\.py)$", page.read_text(), re.M)
    for script in scripts:  # Such a page makes its own models.
        runpy.run_path(str(ROOT / script), run_name="__main__")
    if not scripts:
        Path("samples").mkdir()
        for index in range(3):
            np.savez(f"samples/{index}.npz", image=normal(2, 1, 28, 28))
    for language, text in examples(page):
        for name in () if scripts else re.findall(r"\w+\.onnx\b", text):
            onnx.save(DECODER if name == "smol.onnx" else CLASSIFIER, name)
        if language == "python":
            code = compile(text, page.name, "exec")
            if not NOT_RUN.search(text):
                exec(code, scope)
        elif NOT_RUN.search(text):
            verb, *words = shlex.split(text, comments=True)
            typer.main.get_command(cli.app).commands[verb].make_context(verb, words)
        else:
            assert cli.main(shlex.split(text, comments=True)) == 0, text
    return scope


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, desk):
    scope = run_page(page)
    if "outputs" in scope:
        assert_same(scope["outputs"], run_onnxruntime(CLASSIFIER, {"image": scope["image"]}))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", text)
    scripts = re.findall(r"python ((?:benchmarks|examples|scripts)/\S+\.py)", text)
    paths = [*(page.parent / link for link in links), *(ROOT / script for script in scripts)]
    assert [path for path in paths if not path.exists()] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_headings_that_a_page_links_to_exist(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]

import io
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import onnxsmith
from onnxsmith import OnnxsmithError
from onnxsmith.targets.c import LEVELS, building
from tests.support import native
from tests.support.fuzzing import fuzz, rationed, values
from tests.support.fuzzing.models import are_moderate, fit_their_names, is_erratic, mutant
from tests.support.models import assert_same, model, normal, run_onnxruntime

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
#: A sanitizer's report must not look like a refusal, whose status is 1.
SETTINGS = "exitcode=99:allocator_may_return_null=1:max_allocation_size_mb=512"

LOOKUP = model(
    """(float[n, 3] x, int64[m] rows) => (float[m, 2] y, int64[1, ?] found) {
        picked = Gather(x, rows)
        y = Gather<axis = 1>(picked, columns)
        found = NonZero(rows)
    }""",
    columns=np.array([2, 0]),
)
FEEDS = {"x": normal(4, 3), "rows": np.array([3, 0, -1])}


def build_with_sanitizers(folder, level=native.NATIVE):
    """As `make` would, but each kernel is compiled once for all models."""
    compiler = building.find_compiler()
    sources = {
        path.name: re.sub(r'#include "\S*/', '#include "', path.read_text())
        for path in folder.rglob("*.[ch]")
    }
    flags = [*building.machine_flags(level, compiler), *SANITIZERS, "-O0"]
    objects = building.build_objects(sources, compiler, flags)
    program = folder / "model_run"
    link = [*compiler.command, *SANITIZERS, "-pthread", "-o", program, *objects, "-lm"]
    subprocess.run(link, check=True)
    return program


def run_on_files(program, contents):
    """The outputs, or None if the program refuses."""
    folder = program.parent
    for path in folder.glob("*.npy"):
        path.unlink()
    paths = [folder / f"in{index}.npy" for index in range(len(contents))]
    for path, content in zip(paths, contents):
        path.write_bytes(content)
    done = subprocess.run(
        [program, "--threads", "2", "-o", folder, *paths],
        env=os.environ | {"ASAN_OPTIONS": SETTINGS, "UBSAN_OPTIONS": SETTINGS},
        capture_output=True,
        errors="replace",
        timeout=120,
    )
    assert done.returncode == 0 or (done.returncode == 1 and "error: " in done.stderr), done.stderr
    count = len(list(folder.glob("out*.npy")))
    return None if done.returncode else [np.load(folder / f"out{i}.npy") for i in range(count)]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def exported_mutant(random, folder, level):
    """A mutant that has a form in C, its inputs, and the reference's outputs if it has any."""
    while True:
        proto, feeds = mutant(random)
        shutil.rmtree(folder, ignore_errors=True)
        with rationed(), suppress(OnnxsmithError):
            compiled = onnxsmith.compile(proto, target="reference")
            arrays = [feeds.get(port.name) for port in compiled.inputs]
            if all(isinstance(array, np.ndarray) for array in arrays):
                exact = not are_moderate(proto, arrays)
                onnxsmith.export(proto, folder, to="c", cpu=level.name, exact=exact)
                with suppress(OnnxsmithError):
                    if fit_their_names(compiled.inputs, feeds):
                        return proto, arrays, compiled.run(feeds)
                return proto, arrays, None


def test_a_mutated_model_runs_clean_under_sanitizers(tmp_path):
    def trial(random):
        level = random.choice([native.NATIVE] * 3 + [LEVELS["generic"]])
        proto, arrays, expected = exported_mutant(random, tmp_path / "c", level)
        program = build_with_sanitizers(tmp_path / "c", level)
        outputs = run_on_files(program, list(map(npy, arrays)))
        if expected and all(isinstance(x, np.ndarray) and x.dtype != object for x in expected):
            assert outputs is not None
            assert [x.shape for x in outputs] == [x.shape for x in expected]
            if are_moderate(proto, arrays) and not is_erratic(proto):
                for got, want in zip(outputs, expected):
                    values.assert_near(got, want)
        for _ in range(8):
            changed = [
                values.mutate_array(random, x) if random.random() < 0.5 else x for x in arrays
            ]
            run_on_files(program, list(map(npy, changed)))

    fuzz(trial, 3)


def test_a_mutated_npy_file_gives_a_result_or_a_status(tmp_path):
    onnxsmith.export(LOOKUP, tmp_path, to="c")
    program = build_with_sanitizers(tmp_path)

    def trial(random):
        arrays, index = list(FEEDS.values()), random.randrange(len(FEEDS))
        array = (
            values.mutate_array(random, arrays[index]) if random.random() < 0.3 else arrays[index]
        )
        contents = list(map(npy, arrays))
        content = npy(
            array.astype(array.dtype.newbyteorder(random.choice("<>")), random.choice("CF"))
        )
        if random.random() < 0.3:
            sizes = ",".join(str(values.integer(random)) for _ in array.shape).encode()
            content = re.sub(
                rb"\(.*\n", lambda old: (b"(%s,)}" % sizes).ljust(len(old[0])), content, count=1
            )
        else:
            content = values.mutate_bytes(random, content, within=random.choice([10, 70, None]))
        contents[index] = content
        run_on_files(program, contents)

    assert_same(
        run_on_files(program, list(map(npy, FEEDS.values()))), run_onnxruntime(LOOKUP, FEEDS)
    )
    fuzz(trial, 60)


def test_a_mutated_library_folder_is_refused_or_right(tmp_path):
    onnxsmith.export(LOOKUP, tmp_path / "original", to="library", name="lookup")
    originals = {path.name: path.read_bytes() for path in sorted((tmp_path / "original").iterdir())}
    del originals["model.h"]  # Nothing reads it.
    expected = run_onnxruntime(LOOKUP, FEEDS)

    def trial(random):
        files, name = dict(originals), random.choice(list(originals))
        if random.random() < 0.6:
            manifest = values.mutate_json(random, json.loads(files["model.json"]))
            files["model.json"] = json.dumps(manifest).encode()
        elif random.random() < 0.1:
            del files[name]
        else:
            files[name] = values.mutate_bytes(random, files[name])
        folder = tmp_path / "mutant"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        with suppress(OnnxsmithError):
            loaded = onnxsmith.load(folder, threads=1)
            assert all(port.name in repr(loaded) for port in loaded.inputs)
            assert_same(loaded.run(FEEDS), expected)
            assert_same(loaded.run({name: x.tolist() for name, x in FEEDS.items()})[1], expected[1])

    fuzz(trial, 300)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("model.weights", b"\2\0\0\0", b"\2\0\0\x7f"),  # A position that C does not check.
        ("model.json", b'"kind": "tensor"', b'"kind": "sequence"'),
        ("model.json", b'"file": "', b'"file": "\\u0000'),
    ],
)
def test_damage_that_leaves_a_file_well_formed_is_named(tmp_path, name, old, new):
    onnxsmith.export(LOOKUP, tmp_path, to="library")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(OnnxsmithError, match=f"{name} is damaged"):
        onnxsmith.load(tmp_path)

"""Models with every kind of input and output, for the crate and the npm package alike."""

import tempfile
from pathlib import Path

import numpy as np

from tests.support.exports import call
from tests.support.models import assert_same, model, normal, run_onnxruntime

#: It would end a string, a comment or a code span in any of the languages.
HOSTILE = 'a*/ "b\\` ${c} {{d}}\n</script>\u2028\u202e\xe9'
CLASSES = ["ant", HOSTILE, "\U0001f41d"]
TABLE = normal(5, 3)

_GRAPH = """(float[n,3] type, int64[n] HOSTILE, bool __proto__, float16[2] call,
             optional(float[2]) maybe, seq(float[?,2]) items)
=> (float[n,3] self, squeezed, places, bool[n] negative, half, seq(float[?,2]) more,
    optional(float[2]) same, label) {
    rows = Gather(table, HOSTILE)
    sum = Add(type, rows)
    self = Where(__proto__, sum, type)
    squeezed = Squeeze(type)
    places = NonZero(HOSTILE)
    negative = Less(HOSTILE, zero)
    half = Neg(call)
    more = SequenceInsert(items, extra)
    same = Identity(maybe)
    best = ArgMax<axis = 1, keepdims = 0>(type)
    label = Gather(classes, best)
}"""


def awkward():
    """Its names are keywords, or worse."""
    classes = np.array(CLASSES, object)
    proto = model(_GRAPH, table=TABLE, zero=0, extra=TABLE[:1, :2], classes=classes)
    for node in proto.graph.node:
        node.input[:] = [HOSTILE if name == "HOSTILE" else name for name in node.input]
    proto.graph.input[1].name = HOSTILE
    return proto


def summing():
    """With `state={"next": "kept"}`, it gives the sum of all the values that it has been given."""
    return model(
        """(int8[2] codes, float[2] kept) => (y, next) {
            x = DequantizeLinear(codes, scale, zero)  next = Add(kept, x)  y = MatMul(next, w)
        }""",
        w=np.float32([[1], [1]]),
        scale=np.float32(0.5),
        zero=np.int8(-3),
    )


def check_runner(folder, command):
    """The folder's program gives onnxruntime's outputs for `awkward`, from files of any layout."""
    for n, maybe, items in (4, normal(2), [normal(3, 2), normal(0, 2)]), (1, None, []):
        feeds = {
            "type": np.asfortranarray(normal(n, 3)),
            HOSTILE: np.arange(n) - 1,
            "__proto__": np.array(n > 1),
            "call": normal(2, dtype=np.float16),
            "maybe": maybe,
            "items": items,
        }
        paths = save_inputs(folder, feeds)
        np.save(paths[1], feeds[HOSTILE].astype(">i8"))
        call(*command, *paths, cwd=folder)
        *got, indices = load_outputs(folder, 8)
        *want, labels = run_onnxruntime(awkward(), feeds)
        assert_same(got, want)
        assert [CLASSES[index] for index in indices] == labels.tolist()

    (folder / "short.npy").write_bytes(Path(paths[0]).read_bytes()[:-1])
    (folder / "other.npy").write_text("1.0, 2.0, 3.0, 4.0")
    for wrong, message in ("short.npy", "cut short"), ("other.npy", "not a .npy"), (paths[1], "i8"):
        printed = call(*command, wrong, *paths[1:], cwd=folder, status=1)
        assert wrong in printed and message in printed
    assert "usage" in call(*command, cwd=folder, status=2)


def save_inputs(folder, feeds):
    """The arguments that stand for them."""
    place = Path(tempfile.mkdtemp(dir=folder))
    return [_save(place / str(index), value) for index, value in enumerate(feeds.values())]


def load_outputs(folder, count):
    return [_load(folder / f"out{index}") for index in range(count)]


def _save(stem, value):
    if value is None:
        return "none"
    if not isinstance(value, list):
        np.save(stem, value)
        return f"{stem}.npy"
    stem.mkdir()
    for index, item in enumerate(value):
        _save(stem / str(index), item)
    return str(stem)


def _load(stem):
    if stem.is_dir():
        return [_load(stem / str(index)) for index in range(len(list(stem.iterdir())))]
    file = stem.with_suffix(".npy")
    return np.load(file) if file.exists() else None

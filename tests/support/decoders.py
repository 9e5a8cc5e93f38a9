"""Small models with a key-value cache, and onnxruntime passing that cache on by hand."""

import copy

import numpy as np

from tests.support.models import model, normal, onnxruntime_session

STATE = {"present.*": "past.*"}
HEADS, KEY_HEADS, WIDTH = 6, 2, 8
HIDDEN, KEY_HIDDEN = HEADS * WIDTH, KEY_HEADS * WIDTH
_CACHE = f"float[batch, {KEY_HEADS}, past, {WIDTH}]"
_PAST = f'{_CACHE} "past.key", {_CACHE} "past.value"'
_RESULTS = 'float[b, n, h] y, float[b, k, t, w] "present.key", float[b, k, t, w] "present.value"'
_PROJECTIONS = "q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)"
_HEADS = f"q_num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}"
_WEIGHTS = {
    "wq": normal(HIDDEN, HIDDEN, seed=0) / 6,
    "wk": normal(HIDDEN, KEY_HIDDEN, seed=0) / 6,
    "wv": normal(HIDDEN, KEY_HIDDEN, seed=1) / 6,
}


def attention_decoder():
    """`pick` gathers from the result, so that a call can fail after it has written the cache."""
    return model(
        f"""(float[batch, length, {HIDDEN}] x, int64[2] pick, {_PAST}) => ({_RESULTS}) {{
            {_PROJECTIONS}
            o, "present.key", "present.value" =
                Attention<is_causal = 1, {_HEADS}>(q, k, v, , "past.key", "past.value")
            y = Gather<axis = 2>(o, pick)
        }}""",
        opset=23,
        **_WEIGHTS,
    )


def group_query_decoder():
    return model(
        f"""(float[batch, length, {HIDDEN}] x, int64[2] pick, int32[batch] last, int32 total,
             {_PAST}) => ({_RESULTS}) {{
            {_PROJECTIONS}
            o, "present.key", "present.value" = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}>
                (q, k, v, "past.key", "past.value", last, total)
            y = Gather<axis = 2>(o, pick)
        }}""",
        domains={"com.microsoft": 1},
        **_WEIGHTS,
    )


def merged_decoder():
    """As Optimum writes them: a branch for a prompt, which ignores the cache, and one for steps."""

    def branch(name, past):
        body = f"""{_PROJECTIONS}  o, keys, values = Attention<is_causal = 1, {_HEADS}>
            (q, k, v{past})"""
        results = "float[b, n, h] o, float[b, k, t, w] keys, float[b, k, t, w] values"
        return f"{name} () => ({results}) {{{body}}}"

    return model(
        f"""(float[batch, length, {HIDDEN}] x, int64[2] pick, bool[1] cached, {_PAST})
            => ({_RESULTS}) {{
            none = Slice("past.key", zero, zero, two)
            joined, "present.key", "present.value" = If(cached) <
                then_branch = {branch("step", ', , "past.key", "past.value"')},
                else_branch = {branch("prompt", ", , none, none")}>
            y = Gather<axis = 2>(joined, pick)
        }}""",
        opset=23,
        zero=[0],
        two=[2],
        **_WEIGHTS,
    )


def tokens(length, batch=2, seed=0, pick=(1, 40)):
    return {"x": normal(batch, length, HIDDEN, seed=seed), "pick": np.array(pick)}


def empty_cache(batch=2, length=0):
    shape = batch, KEY_HEADS, length, WIDTH
    return {f"past.{kind}": np.zeros(shape, np.float32) for kind in ("key", "value")}


class ByHand:
    """The model's last outputs become the inputs in `state`, in order."""

    def __init__(self, proto, state):
        self.session, self.state = onnxruntime_session(proto), state

    def run(self, feeds):
        outputs = self.session.run(None, feeds | self.state)
        kept = len(outputs) - len(self.state)
        self.state = dict(zip(self.state, outputs[kept:]))
        return outputs[:kept]

    def fork(self):
        return copy.copy(self)

    def rewind(self, count):
        self.state = {name: x[:, :, : x.shape[2] - count].copy() for name, x in self.state.items()}

    def reorder(self, rows, axis=0):
        self.state = {name: x.take(rows, axis) for name, x in self.state.items()}

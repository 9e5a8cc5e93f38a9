"""Small changes to numbers, arrays, bytes and JSON, and a comparison that allows for rounding."""

import copy
import math

import numpy as np

_SMALL = [-3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 64]
#: No machine has memory for these, so they are refused at once.
_HUGE = [2**40, 2**62, 2**63 - 1, -(2**40), -(2**63)]
_REALS = [0.0, -0.0, 0.5, -1.0, 3.0, 1e-30, 1e30, math.inf, -math.inf, math.nan]


def integer(random):
    return random.choice(_HUGE if random.random() < 0.15 else _SMALL)


def real(random):
    return random.choice(_REALS)


def mutate_list(random, items, new):
    """Replace, drop, add, swap or clear, in place. `new(random)` makes an item."""
    move = random.random()
    if not len(items) or move < 0.15:
        items.append(new(random))
    elif move < 0.7:
        items[random.randrange(len(items))] = new(random)
    elif move < 0.85:
        del items[random.randrange(len(items))]
    elif move < 0.95:
        items.reverse()
    else:
        del items[:]


def mutate_array(random, array):
    """The same type with another element, size or rank."""
    if array.size and not array.dtype.hasobject and random.random() < 0.6:
        number = integer(random) if array.dtype.kind in "iub" else real(random)
        changed = array.copy()
        with np.errstate(all="ignore"):
            changed.flat[random.randrange(array.size)] = np.array(number).astype(array.dtype)
        return changed
    shape = list(array.shape)
    mutate_list(random, shape, lambda random: random.choice([0, 1, 1, 2, 3, 5]))
    if not array.size:
        return np.full(shape, "" if array.dtype.hasobject else 0, array.dtype)
    return np.resize(array, shape)


def mutate_bytes(random, data, within=None):
    """Overwrite, flip, cut or repeat a little of the first `within` bytes, or cut off the end."""
    start = random.randrange(min(len(data), within or len(data)) or 1)
    head, tail = data[:start], data[start:]
    run = random.choice([1, 1, 2, 4, 8])
    middle = random.choice(
        [
            random.randbytes(run),
            bytes(byte ^ 1 << random.randrange(8) for byte in tail[:run]),
            bytes([random.choice(b"\0\x01\x7f\x80\xff9-(),")]) * run,
            tail[:run] * 2,
            b"",
        ]
    )
    return head if random.random() < 0.1 else head + middle + tail[run:]


def mutate_json(random, value):
    """A copy with one value, at any depth, dropped or replaced."""
    root = [copy.deepcopy(value)]
    places, pending = [], [root]
    while pending:
        parent = pending.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], dict | list):
                pending.append(parent[key])
    (parent, key), (other_parent, other_key) = random.choices(places, k=2)
    strangers = [None, True, "", "\0", "float64", "sequence", "optional", "map", [], {}, [[]], 0.5]
    if parent is not root and random.random() < 0.2:
        del parent[key]
    else:
        neighbour = copy.deepcopy(other_parent[other_key])
        parent[key] = random.choice([random.choice(strangers), integer(random), neighbour])
    return root[0]


def assert_near(got, want):
    """A sum that is rounded otherwise may tip a few elements over a threshold."""
    got, want = (x.astype(float) for x in (got.view(want.dtype), want))
    largest = abs(want[np.isfinite(want)]).max(initial=1e-3)
    near = np.isclose(got, want, rtol=0, atol=largest / 100, equal_nan=True)
    assert (~near).sum() <= want.size // 500, (got[~near], want[~near])

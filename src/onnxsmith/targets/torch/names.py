"""Identifiers from the names in a model, and what those names say about its modules."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable

from onnxsmith.targets.torch.syntax import Path

#: Keeps any one operation within a line.
MAX_LENGTH = 32
_MAX_DEPTH = 12

#: What exporters call values for which the source had no name.
_GENERATED = re.compile(r"[/:]|^\W*\d+$|(^|_)(val|[Cc]onst(ant)?|output|out)_?\d+$|^(val|input)\.")
_PARAMETER = re.compile(r"[._](weights?|bias|kernel|gamma|beta|scale|[wWbB])(_\w+)?$")
_TABLE = re.compile(r"Constant|running_|mask$|(?<!logit)(?<!layer)_scale$|zero_point$")

#: The attributes of every `nn.Module`.
MODULE_ATTRIBUTES = frozenset(
    """T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda
    double dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu load_state_dict modules mtia named_buffers named_children named_modules
    named_parameters parameters register_backward_hook register_buffer register_forward_hook
    register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module
    register_parameter register_state_dict_post_hook register_state_dict_pre_hook requires_grad_
    set_extra_state set_submodule share_memory state_dict to to_empty train training type xpu
    zero_grad""".split()  # noqa: SIM905
)


def identifier(text: str, default: str = "x") -> str:
    """ASCII letters, digits and underscores. A long name keeps its end, which says most."""
    words = re.findall(r"[A-Za-z0-9]+", text)
    while len(words) > 1 and len("_".join(words)) > MAX_LENGTH:
        del words[0]
    name = "_".join(words)[:MAX_LENGTH] or default
    name = f"{default}_{name}" if name[0].isdigit() else name
    return f"{name}_" if keyword.iskeyword(name) else name


def class_name(text: str) -> str:
    words = identifier(text, "Block").split("_")
    name = "".join(word[:1].upper() + word[1:] for word in words)
    return f"{name}Module" if keyword.iskeyword(name) else name


def singular(word: str) -> str:
    return word[:-1] if len(word) > 3 and word.endswith("s") and not word.endswith("ss") else word


class Namespace:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def claim(self, *wishes: str, joint: str = "_") -> str:
        """The first wish that is free, or else the last one with a number."""
        name = next((wish for wish in wishes if wish not in self.taken), wishes[-1])
        while name in self.taken:
            self._counts[wishes[-1]] = count = self._counts.get(wishes[-1], 1) + 1
            name = f"{wishes[-1]}{joint}{count}"
        self.taken.add(name)
        return name


def is_generated(name: str) -> bool:
    return not name or _GENERATED.search(name) is not None


def is_table(name: str) -> bool:
    """Whether a weight's name shows that it is not trained."""
    return _TABLE.search(name) is not None


def module_path(words: Iterable[str]) -> Path:
    """Each number joins the word before it, as the index of a list."""
    path: list[str] = []
    for word in filter(None, words):
        if not (word.isascii() and word.isdecimal() and len(word) < 9):
            path.append(identifier(word, "block"))
        elif path and "." not in path[-1]:
            path[-1] += f".{int(word)}"
        else:
            path.append(f"layers.{int(word)}")
    return tuple(path if len(path) <= _MAX_DEPTH else path[: _MAX_DEPTH - 1] + path[-1:])


def node_scope(name: str) -> Path | None:
    """The module of a node called "/encoder/layer.0/Add". None if the name shows no module."""
    if "/" not in name:
        return None
    words: list[str] = []
    before = ""
    for part in name.split("/")[:-1]:
        # An item repeats the name of its container: "layer/layer.0".
        words += (part.removeprefix(f"{before}.") if before else part).split(".")
        before = part
    return module_path(words)


def weight_path(name: str, of_layer: bool) -> Path:
    """Where a weight called "encoder.dense.bias" stands; with `of_layer`, where its layer does."""
    if is_generated(name):
        return ()
    if not of_layer:
        return module_path(name.split("."))
    owner = name.rpartition(".")[0] or _PARAMETER.sub("", name)
    return () if owner == name else module_path(owner.split("."))

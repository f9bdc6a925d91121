"""A net builder in the manner of pycaffe's NetSpec. Each call is checked against the schema."""

import copy
import enum
import functools
import itertools
import json
import os
import pathlib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, Unpack

import numpy as np

from . import _core
from .errors import refuse
from .layer import TRAIN, Phase
from .settings import Path, Settings, applied

SERIALS = itertools.count()

# A list of one number is written without its brackets. Quoted text is passed over.
LONE_NUMBER = re.compile(r'("(?:\\.|[^"\\])*")|\[([^,\]]*)\]')


def item_of(block: _core.Options, name: str, value: object) -> object:
    if isinstance(value, Mapping):
        return filled(block.blank(name), value)
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value


def filled(block: _core.Options, fields: Mapping[str, Any]) -> _core.Options:
    """A dict is a block, and a list or a tuple repeats its field."""
    for name, value in fields.items():
        items = value if isinstance(value, list | tuple | np.ndarray) else [value]
        block.set(name, [item_of(block, name, item) for item in items])
    return block


@dataclass(eq=False)
class Call:
    """One layer. It gets its names when the net is written."""

    kind: str
    bottoms: tuple["Top | str", ...]
    fields: dict[str, Any]
    ntop: int
    in_place: bool
    serial: int = field(default_factory=lambda: next(SERIALS))


@dataclass(frozen=True)
class Top:
    """What a layer gives, and later layers take."""

    call: Call
    index: int

    def __repr__(self) -> str:
        return f"<top {self.index} of a {self.call.kind} layer>"


def in_blocks(kind: str, options: dict[str, Any]) -> dict[str, Any]:
    """Puts each option into the type's own block if that has it, and else leaves it to the layer."""
    layer = _core.Options.layer("", "", [], [])
    blocks = {block: layer.blank(block).fields() for block in _core.option_blocks(kind)}
    fields: dict[str, Any] = {}
    for name, value in options.items():
        block = next((block for block, known in blocks.items() if name in known), None)
        if block is not None and name != "name":
            fields[block] = {**fields.get(block, {}), name: value}
        elif name in blocks and isinstance(value, Mapping):
            fields[name] = {**fields.get(name, {}), **value}
        elif name in layer.fields():
            fields[name] = value
        else:
            known = [*itertools.chain(*blocks.values()), *layer.fields()]
            advice = _core.suggest(name, known, "docs/layers.md lists the options")
            refuse(f"{kind} has no option {name}", advice, "config-invalid")
    return fields


def make_layer(kind: str, *bottoms: Top | str, **options: Any) -> Any:
    for bottom in bottoms:
        if not isinstance(bottom, Top | str):
            refuse(
                f"a bottom of {kind} is {bottom!r}",
                "give one top of a layer, or a blob's name; options go by keyword",
                "config-invalid",
            )
    named = options.get("top")
    ntop = options.pop("ntop", 1 if named is None or isinstance(named, str) else len(named))
    in_place = options.pop("in_place", False)
    if in_place and len(bottoms) < ntop:
        refuse(f"{kind} has no bottom to work in place on", "remove in_place", "config-invalid")
    fields = copy.deepcopy(in_blocks(kind, options))
    filled(_core.Options.layer("", kind, [], []), fields)
    call = Call(kind, bottoms, fields, ntop, in_place)
    tops = tuple(Top(call, i) for i in range(max(ntop, 1)))
    return tops[0] if len(tops) == 1 else tops


class Layers:
    """`layers.Convolution(bottom, num_output=20, kernel_size=5)` makes a layer, and gives its top.

    With `ntop=2` it gives two tops. With `in_place=True` its top has the name of its bottom.
    """

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if kind.startswith("_"):
            raise AttributeError(kind)
        return functools.partial(make_layer, kind)


class Params:
    """`params.Pooling.MAX` is "MAX". A string does as well."""

    def __getattr__(self, block: str) -> Any:
        if block.startswith("_"):
            raise AttributeError(block)
        return block if block.isupper() and self is not params else Params()


layers = Layers()
params = Params()


class NetSpec:
    """A net. `net.conv1 = layers.Convolution(...)` or `net["a/b"] = ...` names a top and its layer.

    `str(net)` is a prototxt with one layer a line. Layers are written in the order in which they
    were made. One that has no name is there only if another needs it.
    """

    _name: str
    _tops: dict[str, Top]

    def __init__(self, name: str = "") -> None:
        vars(self).update(_name=name, _tops={})

    def __setitem__(self, name: str, top: Top) -> None:
        if not isinstance(top, Top):
            refuse(
                f"{name} is given {top!r}",
                "assign one top of a layer to each name",
                "config-invalid",
            )
        self._tops[name] = top

    def __getitem__(self, name: str) -> Top:
        return self._tops[name]

    def __setattr__(self, name: str, top: Top) -> None:
        self[name] = top

    def __getattr__(self, name: str) -> Top:
        if name.startswith("_") or name not in self._tops:
            raise AttributeError(f"the net has no top {name}")
        return self._tops[name]

    def _calls(self) -> list[Call]:
        found: set[Call] = set()
        waiting = [top.call for top in self._tops.values()]
        while waiting:
            if (call := waiting.pop()) not in found:
                found.add(call)
                waiting += [bottom.call for bottom in call.bottoms if isinstance(bottom, Top)]
        return sorted(found, key=lambda call: call.serial)

    def __str__(self) -> str:
        names = {top: name for name, top in reversed(self._tops.items())}
        blobs: dict[Top | str, str] = {}
        counts: Counter[str] = Counter()

        def name_of(top: Top) -> str:
            while top not in names:
                counts[top.call.kind] += 1
                if (name := f"{top.call.kind}{counts[top.call.kind]}") not in self._tops:
                    names[top] = name
            return names[top]

        lines = [f"name: {json.dumps(self._name, ensure_ascii=False)}"] if self._name else []
        for call in self._calls():
            own = [Top(call, i) for i in range(call.ntop)]
            bottoms = [blobs.get(bottom, str(bottom)) for bottom in call.bottoms]
            tops = call.fields.get("top") or (
                bottoms[: call.ntop] if call.in_place else [name_of(top) for top in own]
            )
            tops = [tops] if isinstance(tops, str) else list(tops)
            blobs.update(zip(own, tops, strict=False))
            layer = _core.Options.layer(name_of(Top(call, 0)), call.kind, bottoms, tops)
            text = LONE_NUMBER.sub(r"\1\2", filled(layer, call.fields).line())
            lines.append(f"layer {{ {text} }}")
        return "".join(line + "\n" for line in lines)

    def to_proto(self) -> "NetSpec":
        """Itself, so that pycaffe's `str(net.to_proto())` works."""
        return self

    def save(self, path: Path) -> None:
        """Writes the prototxt."""
        pathlib.Path(path).write_text(str(self), encoding="utf-8")

    def drawing(self, phase: Phase = TRAIN, **settings: Unpack[Settings]) -> str:
        """The net as an SVG picture. This works out its shapes, and so checks them."""
        with applied(settings) as how:
            return _core.draw(options_of(self), phase == TRAIN, how)

    def _repr_svg_(self) -> str:
        return self.drawing()


Net: TypeAlias = Path | NetSpec


def options_of(net: Net) -> _core.Options:
    if isinstance(net, NetSpec):
        return _core.Options.parse_net(str(net), "net")
    return _core.Options.read_net(os.fspath(net))

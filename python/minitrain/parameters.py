"""A net's parameters and blobs, as mappings in the manner of pycaffe."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from .arrays import Floats

if TYPE_CHECKING:
    from .live import LiveNet


class DeviceParameter(np.lib.mixins.NDArrayOperatorsMixin):
    """A parameter on a GPU.

    `torch.from_dlpack` gives its own memory. NumPy reads a copy, which cannot be changed, and an
    assignment to the parameter or to a part of it goes to the GPU.
    """

    def __init__(self, net: "LiveNet", name: str) -> None:
        self._net = net
        self._name = name

    def __dlpack__(self, **options: Any) -> Any:
        return self._net.view(self._name).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._net.view(self._name).__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        values = np.asarray(self._net.read(self._name), dtype)
        values.flags.writeable = copy is True
        return values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        inputs = tuple(np.asarray(x) if isinstance(x, DeviceParameter) else x for x in inputs)
        out = options.get("out", (None,))[0]
        if not isinstance(out, DeviceParameter):
            return getattr(ufunc, method)(*inputs, **options)
        out[...] = getattr(ufunc, method)(*inputs, **{**options, "out": (np.array(out),)})
        return out

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __len__(self) -> int:
        return len(np.asarray(self))

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        values = self._net.read(self._name)
        values[index] = value
        self._net.write(self._name, values)

    def __repr__(self) -> str:
        return f"{self._name} on the GPU: {np.asarray(self)!r}"


class LayerParameters:
    """The parameters of one layer, by number or by name. They are the net's own, and no copies."""

    def __init__(self, net: "LiveNet", layer: str, names: list[str]) -> None:
        self._net = net
        self._layer = layer
        self._names = names

    def _name(self, key: int | str) -> str:
        return f"{self._layer}.{key if isinstance(key, str) else self._names[key]}"

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return (self[name] for name in self._names)

    def __getitem__(self, key: int | str) -> Any:
        if self._net.gpu is None:
            return self._net.view(self._name(key))
        return DeviceParameter(self._net, self._name(key))

    def __setitem__(self, key: int | str, array: Any) -> None:
        self._net.write(self._name(key), array)

    def __repr__(self) -> str:
        return f"<the parameters {', '.join(self._names)} of layer {self._layer}>"


def parameters_by_layer(net: "LiveNet") -> dict[str, LayerParameters]:
    names: dict[str, list[str]] = {}
    for parameter in net.parameters():
        layer, _, name = parameter.rpartition(".")
        names.setdefault(layer, []).append(name)
    return {layer: LayerParameters(net, layer, own) for layer, own in names.items()}


class Blobs(Mapping[str, Floats]):
    """Each blob as the latest pass left it, if it is an output or the setting `keep` names it."""

    def __init__(self, net: "LiveNet") -> None:
        self._net = net
        self._names = list(net.shapes)

    def __getitem__(self, name: str) -> Floats:
        if name not in self:
            advice = _core.suggest(name, self._names, "`shapes` lists them")
            raise KeyError(f"there is no blob {name}; {advice}")
        return self._net.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

"""The keyword arguments that Network and Trainer share."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias, TypedDict

from . import _core, host
from .errors import deliver_log, refuse

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]


class Settings(TypedDict, total=False):
    """Those of mini::Settings, which docs/embedding.md describes, and `python_layers`."""

    device: Literal["auto", "cpu", "gpu"]
    gpu: int | None
    debug: bool
    precision: Literal["fp32", "tf32", "bf16", "fp16"] | None
    deterministic: bool
    fuse: bool
    tune: bool
    seed: int | None
    memory_limit: int | None
    plugins: Paths
    stages: str | Iterable[str]
    level: int | None
    keep: str | Iterable[str]
    allow: str | Iterable[str]
    deny: str | Iterable[str]
    python_layers: bool


def listed(values: Paths | None) -> list[str]:
    """One text or path counts as a list of one."""
    if isinstance(values, str | os.PathLike):
        return [os.fspath(values)]
    return [os.fspath(value) for value in values or ()]


def converted(name: str, value: object) -> object:
    if name in ("stages", "keep", "allow", "deny"):
        return listed(value)  # type: ignore[arg-type]
    choices = {"device": _core.Device, "precision": _core.Precision}.get(name)
    if choices is None:
        return value
    if value not in choices.__members__:
        refuse(f"{name} cannot be {value!r}", f"use one of {', '.join(choices.__members__)}")
    return choices[str(value)]


@contextlib.contextmanager
def applied(given: Settings) -> Iterator[_core.Settings]:
    """For the time in which a net is set up."""
    settings = _core.Settings()
    known = list(Settings.__annotations__)
    for name, value in given.items():
        if name not in known:
            others = f"the settings are {', '.join(known)}"
            refuse(f"there is no setting {name}", _core.suggest(name, known, others))
        if name in ("python_layers", "plugins") or value is None:
            continue
        try:
            setattr(settings, name, converted(name, value))
        except TypeError:
            refuse(f"{name} cannot be {value!r}", "docs/embedding.md describes the settings")
    if given.get("gpu") is not None:
        if given.get("device") == "cpu":
            refuse('gpu is given with device="cpu"', "remove one of the two")
        setattr(settings, "device", _core.Device.gpu)  # noqa: B010
    for plugin in listed(given.get("plugins")):  # now, since the net may use its options
        _core.load_plugin(plugin)
    before = host.ALLOWED.set(given.get("python_layers") is True)
    try:
        yield settings
    finally:
        host.ALLOWED.reset(before)
        deliver_log()

"""What a Network and a Trainer share: arrays by name, and the guard around each call."""

import atexit
import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NoReturn

from . import _core
from .arrays import Floats, Intake, readable
from .errors import deliver_log, refuse
from .parameters import Blobs, LayerParameters, parameters_by_layer


class LiveNet:
    """A net on a device. Any thread may use it, and their calls take turns."""

    def __init__(self, native: _core.LiveNet) -> None:
        self._native = native
        self._intake = Intake(native, native.inputs())
        self._lock = threading.Lock()
        self._user: int | None = None
        self._reads_data = False  # the call that holds the lock waits for another thread's batches
        self._in_callback = False
        self._stop_asked = False
        self._inherited = False
        self._closed = False  # to all but the main thread, once the interpreter is ending
        LIVING.add(self)

    @contextlib.contextmanager
    def _using(self, *, in_callbacks_too: bool = False) -> Iterator[None]:
        name = type(self).__name__
        if self._inherited:
            refuse(f"this {name} was made before a fork", "make another in the child process")
        if self._user == threading.get_ident():
            if not (in_callbacks_too and self._in_callback):
                refuse(
                    f"the {name} is in the middle of another call",
                    "a callback of fit() may read, write, save() and stop(), and nothing else",
                )
            yield
            return
        while not self._lock.acquire(timeout=0.05):
            if self._reads_data:
                refuse(
                    f"the {name} is busy in another thread",
                    "use a callback of fit(), or call stop() and wait for fit() to return",
                )
        try:
            if self._closed and threading.current_thread().daemon:
                raise SystemExit
            self._user = threading.get_ident()
            yield
        finally:
            self._user = None
            self._reads_data = False
            self._lock.release()
            deliver_log()

    @property
    def gpu(self) -> int | None:
        """The number of the GPU that it runs on, or None on the CPU."""
        return self._native.gpu()

    @property
    def inputs(self) -> list[str]:
        """The tops of the Input layers, in the net's order."""
        return list(self._intake.inputs)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each blob, for inputs of the shapes that the prototxt gives."""
        return {name: tuple(shape) for name, shape in self._native.shapes()}

    @property
    def params(self) -> Mapping[str, LayerParameters]:
        """By layer. `params["conv1"][0] *= 2` changes the net's own weights."""
        return MappingProxyType(parameters_by_layer(self))

    @property
    def blobs(self) -> Mapping[str, Floats]:
        """What `read()` gives for each blob."""
        return Blobs(self)

    def parameters(self) -> list[str]:
        """Names such as "conv1.weight", in the net's order."""
        return self._native.parameters()

    def read(self, name: str) -> Floats:
        """A copy of a parameter, or of a blob or gradient that the setting `keep` names.

        The gradient of "conv1" is "conv1.diff", and that of "conv1.weight" is "conv1.weight.diff".
        """
        with self._using(in_callbacks_too=True):
            array: Floats = self._native.read(name)
            return array

    def write(self, parameter: str, array: Any) -> None:
        """Replaces a parameter. Another shape, a NaN and an infinity are refused."""
        given = readable(parameter, array, self._native.stream())
        with self._using(in_callbacks_too=True):
            self._native.write(parameter, given)

    def view(self, parameter: str) -> Any:
        """The parameter's own memory: a NumPy array, or on a GPU an object for DLPack."""
        with self._using(in_callbacks_too=True):
            return self._native.view(parameter)

    def drawing(self) -> str:
        """The net as an SVG picture, with its shapes."""
        return self._native.drawing()

    def _repr_svg_(self) -> str:
        return self.drawing()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled: save() it")


LIVING: "weakref.WeakSet[LiveNet]" = weakref.WeakSet()


def disown_in_child() -> None:
    """Their threads, locks and GPU stayed with the parent, so they can be neither used nor freed."""
    for net in LIVING:
        net._inherited = True
        _core.never_free(net._native)


@atexit.register
def wait_for_daemons() -> None:
    """A thread that is still in the engine would crash when the libraries go."""
    for net in list(LIVING):
        net._stop_asked = True
        if not net._inherited:
            with net._lock:
                net._closed = True


os.register_at_fork(before=_core.end_idle_threads, after_in_child=disown_in_child)

"""Training, step by step or as mini_train does it."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, Unpack

from tqdm.auto import tqdm

from . import _core, batches
from .arrays import Batch, Intake
from .batches import Data, Reader
from .errors import deliver_log
from .live import LiveNet
from .netspec import Net, filled, options_of
from .settings import Path, Paths, Settings, applied, listed

Results: TypeAlias = dict[str, Any]


def plain(results: Results) -> Results:
    return {name: array.item() if array.size == 1 else array for name, array in results.items()}


class Trainer(LiveNet):
    """A solver and its nets.

    `solver` is the path of a prototxt, or a dict of its fields. `net` is for a solver that names
    none. `weights`, `snapshot`, `set`, `freeze` and `reinit_changed` are mini_train's flags of those
    names. With `tests=False` the test nets are left out.
    """

    _native: _core.Trainer

    def __init__(
        self,
        solver: Path | Mapping[str, Any],
        net: Net | None = None,
        *,
        weights: Paths = (),
        snapshot: Path = "",
        tests: bool = True,
        set: str | Iterable[str] | Mapping[str, Any] = (),
        freeze: str | Iterable[str] = (),
        reinit_changed: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        start = _core.Start()
        start.weights, start.snapshot, start.tests = listed(weights), os.fspath(snapshot), tests
        start.freeze, start.reinit_changed = listed(freeze), reinit_changed
        start.set = listed(
            [f"{k}={v}" for k, v in set.items()] if isinstance(set, Mapping) else set
        )
        with applied(settings) as how:
            if net is not None:
                start.net = options_of(net)
            fields = isinstance(solver, Mapping) and filled(_core.Options.solver(), solver)
            super().__init__(_core.Trainer(fields or os.fspath(solver), start, how))  # type: ignore[arg-type]
        self._paused: tuple[Data, Reader] | None = None

    @property
    def iteration(self) -> int:
        """How many are done."""
        return self._native.iteration()

    @property
    def max_iter(self) -> int:
        """The iteration at which fit() ends."""
        return self._native.max_iter()

    @property
    def rate(self) -> float:
        """The learning rate of the latest update."""
        with self._using(in_callbacks_too=True):
            return self._native.rate()

    def step(self, *inputs: Batch) -> float:
        """Runs one iteration, and gives its loss. If it raises an Error, nothing has changed.

        A net with Input layers takes one batch for each of `iter_size`.
        """
        if len(inputs) == 1 and isinstance(inputs[0], list):
            inputs = tuple(inputs[0]) if all(isinstance(x, Mapping) for x in inputs[0]) else inputs
        given = [self._intake(batch) for batch in inputs]
        with self._using():
            return self._native.step(given)

    def skip(self) -> None:
        """Counts an iteration, and passes over its records, without an update."""
        with self._using():
            self._native.skip()

    def test(self, data: Data = None, number: int = 0) -> Results:
        """The means of a test net's outputs, and its metrics. Input layers need data, as in fit()."""
        with self._using():
            self._reads_data = True
            return plain(self._native.test(self._test_reader(data, number), number))

    def save(self) -> str:
        """Writes a snapshot, and gives the path of its state."""
        with self._using(in_callbacks_too=True):
            return self._native.save()

    def stop(self) -> None:
        """Has a fit() that is running save a snapshot and return. Any thread may call this."""
        self._stop_asked = True

    def fit(
        self,
        data: Data = None,
        test_data: Data | Mapping[int, Data] = None,
        *,
        on_step: Callable[[int, float], object] | None = None,
        on_test: Callable[[int, Results], object] | None = None,
        progress: bool = True,
        max_skips: int = 0,
        metrics: bool = True,
    ) -> Results:
        """Runs what mini_train runs, up to `max_iter`, and gives the results of the last test.

        A net with Input layers needs `data`: whole arrays by name, which are shuffled and cut into
        batches of the Input's size, or an iterable of batches, which is read again for each epoch.
        `test_data` is the same for the test net, or a dict with an entry for each one's number.

        `on_step(iteration, loss)` follows each iteration, and `on_test(iteration, results)` each
        test. Up to `max_skips` iterations with bad data are passed over. `metrics=False` writes no
        report, table or chart. A fault, an exception, Ctrl-C and stop() all save a snapshot first.
        """
        numbered = isinstance(test_data, Mapping) and all(isinstance(k, int) for k in test_data)
        tests: Any = test_data if numbered else {} if test_data is None else {0: test_data}
        with self._using():
            self._reads_data, self._stop_asked = True, False
            reader = self._train_reader(data)
            readers = [
                self._test_reader(tests.get(i), i) for i in range(max(tests, default=-1) + 1)
            ]
            between = 0.0 if on_step else 0.25 if progress else None
            bar = tqdm(total=self.max_iter, initial=self.iteration, disable=not progress)
            listener = Listener(self, bar, on_step, on_test)
            with bar, heeding_ctrl_c(self):
                self._native.fit(reader, readers, listener, between, max_skips, metrics)
                bar.update(self.iteration - bar.n)
            if self.iteration >= self.max_iter:
                self._paused = None
            return listener.results

    def _train_reader(self, data: Data) -> Reader | None:
        """An iterable goes on where the fit() before left it."""
        if data is None:
            return None
        intake, native = self._intake, self._native
        if (arrays := batches.whole_arrays(data, intake)) is not None:
            size, first = intake.batch_size(), self.iteration * native.iter_size()
            shuffled = batches.shuffled(arrays, size, intake, native.seed(), first)
            return Reader(lambda: shuffled, restarts=False)
        if self._paused is None or self._paused[0] is not data:
            self._paused = (data, Reader(lambda: batches.epochs(data, intake), restarts=False))
        return self._paused[1]

    def _test_reader(self, data: Data, number: int) -> Reader | None:
        if data is None:
            return None
        intake = Intake(self._native, self._native.test_inputs(number))
        if (arrays := batches.whole_arrays(data, intake)) is not None:
            size = intake.batch_size()
            return Reader(lambda: batches.in_order(arrays, size, intake), restarts=True)
        return Reader(lambda: batches.once(data, intake), restarts=True)


class Listener:
    """What the engine calls during fit()."""

    def __init__(
        self,
        trainer: Trainer,
        bar: "tqdm[Any]",
        on_step: Callable[[int, float], object] | None,
        on_test: Callable[[int, Results], object] | None,
    ) -> None:
        self.results: Results = {}
        self._trainer = trainer
        self._bar = bar
        self._on_step = on_step
        self._on_test = on_test
        self._shown: dict[str, float] = {}

    def must_stop(self) -> bool:
        deliver_log()
        return self._trainer._stop_asked

    def on_step(self, loss: float) -> None:
        self._bar.set_postfix({"loss": loss, **self._shown}, refresh=False)
        self._bar.update(self._trainer.iteration - self._bar.n)
        self._call(self._on_step, loss)

    def on_test(self, number: int, results: Results) -> None:
        suffix = f" (test {number})" if number > 0 else ""
        named = {name + suffix: value for name, value in plain(results).items()}
        self.results.update(named)
        numbers = [(name, x) for name, x in self.results.items() if isinstance(x, float)]
        self._shown = {f"test {name}": x for name, x in numbers[:2]}
        self._call(self._on_test, named)

    def _call(self, callback: Callable[[int, Any], object] | None, value: object) -> None:
        if callback is None:
            return
        self._trainer._in_callback = True
        try:
            callback(self._trainer.iteration, value)
        finally:
            self._trainer._in_callback = False


@contextlib.contextmanager
def heeding_ctrl_c(trainer: Trainer) -> Iterator[None]:
    """The first asks for a stop, and is raised after it. A second is raised at once."""
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed = []

    def on_ctrl_c(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pressed.append(True)
        trainer.stop()

    signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt(f"stopped at iteration {trainer.iteration}")

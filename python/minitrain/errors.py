"""Errors as exceptions, warnings through `warnings`, and the log through `logging`."""

import contextlib
import inspect
import json
import logging
import os
import traceback
import warnings
from typing import Any, NoReturn, Self

from . import _core

LOG = logging.getLogger("minitrain")
OURS = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


class Report(Exception):
    """The facts of a problem, named as in docs/errors.md. One that does not apply is None."""

    code: str
    message: str
    help: str
    because: str | None = None
    layer: str | None = None
    layer_type: str | None = None
    blob: str | None = None
    file: str | None = None
    line: int | None = None
    index: list[int] | None = None
    value: float | None = None
    allowed: list[float] | None = None
    expected_shape: list[int] | None = None
    actual_shape: list[int] | None = None
    iteration: int | None = None
    phase: str | None = None
    pass_: str | None = None
    source: str | None = None
    record: str | None = None
    state: str | None = None
    further: tuple["Report", ...] = ()

    @classmethod
    def of(cls, facts: dict[str, Any], text: str) -> Self:
        report = cls(text.rstrip())
        vars(report).update(facts)
        report.pass_ = vars(report).setdefault("pass", None)
        if isinstance(facts.get("value"), str):
            report.value = float(facts["value"])
        report.further = tuple(cls.of(one, one["message"]) for one in facts.get("further", []))
        return report


class Error(Report):
    """Whatever minitrain refuses, or finds wrong. `str(error)` is what the tools would print."""


class RunWarning(Report, UserWarning):
    """The run will finish, and is probably not the one that was meant."""


class Refusal(Exception):
    """Raised inside a call from the engine, which adds the layer and the iteration."""

    def __init__(self, code: str, message: str, help: str, **more: object) -> None:
        super().__init__(message)
        self.facts = {"code": code, "message": message, "help": help, **more}


def refuse(message: str, help: str, code: str = "usage") -> NoReturn:
    facts = {"code": code, "message": message, "help": help}
    raise Error.of(facts, f"error[{code}]: {message}\n  help     {help}") from None


def json_of(exception: BaseException, code: str) -> str:
    """For the engine: an exception in the form of an error."""
    if isinstance(exception, Refusal):
        return json.dumps(exception.facts)
    frames = traceback.extract_tb(exception.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((*OURS, "<frozen"))]
    facts = {
        "code": code,
        "message": traceback.format_exception_only(exception)[-1].strip(),
        "because": "".join(traceback.format_list(theirs)).strip(),
        "help": "correct the Python code that raised this",
    }
    return json.dumps({key: text.encode(errors="replace").decode() for key, text in facts.items()})


def raise_error(facts: bytes, text: bytes, cause: BaseException | None) -> NoReturn:
    """For the engine. An exception of a loader or a callback, or Ctrl-C's, stays what it was."""
    error = Error.of(json.loads(facts), text.decode(errors="replace"))
    if cause is None or (isinstance(cause, Exception) and error.layer is not None):
        raise error from cause
    if error.iteration is not None:
        cause.add_note(f"minitrain was at {error.phase} iteration {error.iteration}")
    if error.state is not None:
        cause.add_note(f"minitrain: {error.state}")
    raise cause


def deliver_log() -> None:
    """Hands on what the engine has logged. A warning is placed at the user's own line."""
    given = []
    for line, facts in _core.take_log():
        text = line.decode(errors="replace")
        if facts is None:
            LOG.info("%s", text)
        else:
            given.append(RunWarning.of(json.loads(facts), text))
    frame, level = inspect.currentframe(), 1
    while given and frame is not None and frame.f_code.co_filename.startswith(OURS):
        frame, level = frame.f_back, level + 1
    for warning in given:
        warnings.warn(warning, stacklevel=level)

"""What the checks in this folder share. It also runs on the Python 3.6 that Caffe has."""

import argparse
import importlib
import os
import subprocess
import tempfile
import traceback
import zipfile
from pathlib import Path

import numpy as np

options = argparse.Namespace()


class Skip(Exception):
    pass


def peer(module):
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Skip(f"this Python has no {module}") from error


def zoo():
    """The zoo's folder, with its tiny datasets unpacked into the working directory."""
    if options.zoo is None:
        raise Skip("no --zoo")
    with zipfile.ZipFile(options.zoo / "data.zip") as data:
        data.extractall()
    return options.zoo


def tool(name, *flags, status=0):
    """Runs one of our tools, and returns its log."""
    command = [options.bin / name, *flags]
    env = {key: value for key, value in os.environ.items() if not key.startswith("GLOG_")}
    done = subprocess.run(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    log = done.stderr.decode(errors="replace")
    assert done.returncode == status, f"{name} gave {done.returncode}:\n{log[-2000:]}"
    return log


def mini_run(net, inputs, *flags):
    """Every array that mini_run writes for this prototxt text, by file name."""
    Path("run.prototxt").write_text(net)
    flags = [*flags, "--model", "run.prototxt", "--precision", "fp32", "--deterministic"]
    for name, array in inputs.items():
        np.save(f"{name}.npy", np.float32(array))
        flags += ["--input", f"{name}={name}.npy"]
    with tempfile.TemporaryDirectory() as out:
        tool("mini_run", *flags, "--out", out)
        return {path.stem: np.load(path) for path in Path(out).iterdir()}


def require_close(name, got, expected, tolerance):
    """Returns the norm of the difference over that of the expected array."""
    assert got.shape == expected.shape, f"{name} is {got.shape}, not {expected.shape}"
    error = np.linalg.norm(got - expected) / max(np.linalg.norm(expected), 1e-30)
    assert error <= tolerance, f"{name} is off by {error:.2g} of its norm"
    return error


def main(description, checks):
    """Runs each check in an empty folder. What a check returns is printed beside its name."""

    def path(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bin", type=path, required=True, help="the folder of the tools")
    parser.add_argument("--zoo", type=path, help="a folder with the public nets, and data.zip")
    parser.add_argument("--only", default="", help="run the checks with this in their name")
    parser.add_argument("--slow", action="store_true", help="also run those that take minutes")
    parser.parse_args(namespace=options)
    counts = {"ok": 0, "FAIL": 0, "skip": 0}
    for name, check in checks.items():
        if options.only not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            try:
                outcome, note = "ok", check() or ""
            except Skip as reason:
                outcome, note = "skip", reason
            except Exception:
                outcome, note = "FAIL", traceback.format_exc()
            os.chdir("/")
        counts[outcome] += 1
        print(f"{outcome:5} {name:40} {note}", flush=True)
    print("{ok} passed, {FAIL} failed, {skip} skipped".format(**counts))
    all_skipped = 77  # as in Automake
    raise SystemExit(1 if counts["FAIL"] else 0 if counts["ok"] else all_skipped)

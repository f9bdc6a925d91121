"""ONNX's own cases through mini_import: each must match, or be refused by name.

python import_test.py --bin build/bin [--only WORD] [--slow]

A node case is tried as it is, and then with all but its first input stored in the file, as a
model's weights and sizes are. Without --slow it takes every twelfth case.
"""

import os
import subprocess
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import caffe_support
import numpy as np
import onnx
from onnx import numpy_helper

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
NEWEST_OPSET = 23


class Refused(Exception):
    pass


def call(name, *flags):
    command = [caffe_support.options.bin / name, *flags]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)


def run_imported(file, inputs, outputs, folder):
    """A value outside a layer's domain, such as a negative index, is refused when the net runs."""
    done = call("mini_import", file, "--out", folder / "net")
    if done.returncode == 2 and "minitrain cannot import " in done.stderr:
        raise Refused(done.stderr)
    assert done.returncode == 0, done.stderr
    flags = ["--model", folder / "net/deploy.prototxt", "--device", "cpu", "--out", folder / "out"]
    flags += ["--weights", folder / "net/weights.safetensors"]
    net = (folder / "net/deploy.prototxt").read_text()
    for number, (name, array) in enumerate(inputs.items()):
        if np.size(array) == 0 and f'"{name}"' not in net:  # and nothing reads it
            continue
        np.save(folder / f"{number}.npy", np.float32(array))
        flags += ["--input", f"{name}={folder}/{number}.npy"]
    done = call("mini_run", *flags)
    if done.returncode == 3:
        raise Refused(done.stderr)
    assert done.returncode == 0, done.stderr
    return [np.load(folder / f"out/{name.replace('/', '_')}.npy") for name in outputs]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_known_opset(model):
    """Later opsets mostly add types. The case counts at the older one if it is valid there."""
    older = onnx.ModelProto.FromString(model.SerializeToString())
    for entry in older.opset_import:
        entry.version = min(entry.version, NEWEST_OPSET)
    try:
        onnx.checker.check_model(older, full_check=True)
    except Exception:
        return model
    return older


def outcome_of(case, stored):
    model = onnx.ModelProto.FromString(with_known_opset(case.model).SerializeToString())
    given, expected = ([as_array(x) for x in part] for part in case.data_sets[0])
    inputs = {port.name: x for port, x in zip(model.graph.input, given, strict=False)}
    for name in list(inputs)[1:] if stored else []:
        if isinstance(inputs[name], np.ndarray | np.generic):
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "net.onnx")
        onnx.save(model, file)
        try:
            found = run_imported(
                file, inputs, [port.name for port in model.graph.output], file.parent
            )
            for ours, theirs in zip(found, expected, strict=True):
                assert ours.shape == theirs.shape, f"the shape is {ours.shape}, not {theirs.shape}"
                rounding = {"float16": 2e-3, "bfloat16": 2e-2}.get(theirs.dtype.name, 0)
                tolerances = {"rtol": case.rtol + rounding, "atol": 1e-6 + case.atol + rounding}
                np.testing.assert_allclose(ours, theirs.astype(np.float64), **tolerances)
        except Refused:
            return "refused"
        except Exception as problem:
            print(f"{case.name}: {str(problem).strip()[:400]}")
            return "wrong"
    return "matched"


@cache
def node_cases():
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return node.collect_testcases(None)


def nodes(stored):
    cases = [case for case in node_cases() if not stored or len(case.model.graph.input) > 1]
    cases = cases if caffe_support.options.slow else cases[::12]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = Counter(pool.map(partial(outcome_of, stored=stored), cases))
    note = ", ".join(f"{counts[kind]} {kind}" for kind in ("matched", "refused", "wrong"))
    assert counts["wrong"] == 0 and counts["matched"] > len(cases) / 8, note
    return note


def light(file):
    graph = onnx.load(file).graph
    (port,) = (x for x in graph.input if x.name not in {w.name for w in graph.initializer})
    shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
    images = np.arange(np.prod(shape)).reshape(shape) / np.prod(shape)  # as ONNX's runner has it
    (found,) = run_imported(file, {port.name: images}, [graph.output[0].name], Path.cwd())
    expected = as_array(onnx.load_tensor(file.with_name(f"{file.stem}_output_0.pb")))
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-7)
    return f"{len(Path('net/deploy.prototxt').read_text().splitlines()) - 1} layers"


if __name__ == "__main__":
    checks = {"node cases": partial(nodes, False), "node cases, stored": partial(nodes, True)}
    checks |= {file.stem: partial(light, file) for file in sorted(LIGHT.glob("*.onnx"))}
    caffe_support.main(__doc__, checks)

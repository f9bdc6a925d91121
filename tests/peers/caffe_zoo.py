"""Public nets have Caffe's shapes, and BVLC's solver files train unedited.

python caffe_zoo.py --bin build/bin --zoo DIR [--only shapes] [--slow]
"""

import contextlib
import math
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from caffe_support import Skip, main, options, tool, zoo

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
WINDOW_NET = "BVLC-caffe/examples/finetune_pascal_detection/pascal_finetune_trainval_test.prototxt"
LENET = ["solver", "solver_adam", "solver_rmsprop"]
LENET += [f"{kind}_solver" for kind in ("adadelta", "consolidated", "multistep")]
CIFAR = ["quick_solver", "quick_solver_lr1", "full_solver", "full_solver_lr1", "full_solver_lr2"]
CIFAR += ["full_sigmoid_solver", "full_sigmoid_solver_bn"]


def shapes(folder, refused):
    command = [sys.executable, zoo() / "run", "--bin", options.bin, "--cases", options.zoo / folder]
    out = subprocess.run(command, capture_output=True, text=True).stdout
    assert set(re.findall(r"^FAIL (\S+)", out, re.M)) == refused, out
    assert re.search(r"^[1-9]\d* passed", out, re.M), out
    for net in refused:
        log = tool("mini_check", "--model", options.zoo / folder / net, status=2)
        assert "does not run the WindowData layer" in log, log
    return out.splitlines()[-1].replace("failed", "refused")


def copy_examples(fashion):
    shutil.copytree(zoo() / "core/BVLC-caffe/examples", "examples", dirs_exist_ok=True)
    if not fashion:
        return
    if not FASHION.is_dir():
        raise Skip(f"no {FASHION}")
    for ours, theirs in (("train", "train"), ("test", "t10k")):
        out = f"examples/mnist/mnist_{ours}_lmdb"
        shutil.rmtree(out)
        images = FASHION / f"{theirs}-images-idx3-ubyte.gz"
        labels = FASHION / f"{theirs}-labels-idx1-ubyte.gz"
        tool("mini_data", "idx", "--out", out, "--images", images, "--labels", labels)


@contextlib.contextmanager
def training(solver):
    """Gives the process and a way to wait for a line of its log; ends it as Ctrl-C does."""
    command = [options.bin / "mini_train", "--solver", solver, "--seed", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = []

        def wait_for(pattern):
            for line in process.stderr:
                log.append(line)
                if found := re.search(pattern, line):
                    return float(found[1])
            raise AssertionError("the run ended:\n" + "".join(log[-20:]))

        try:
            yield process, wait_for
        finally:
            process.send_signal(signal.SIGINT)
            rest = process.stderr.read()
    assert process.returncode == 0, rest


def lenet_learns(name):
    copy_examples(fashion=True)
    with training(f"examples/mnist/lenet_{name}.prototxt") as (_, wait_for):
        first, later = (wait_for(rf"Iteration {i} .*loss = (\S+)") for i in (0, 100))
    # Chance is 2.3. The RMSProp solver begins by diverging, in Caffe too, and is then near 1.5.
    assert later < 2, f"the loss went from {first} to {later}"
    return f"loss {first:.2f}, and {later:.2f} at iteration 100"


def lenet_to_the_end():
    if not options.slow:
        raise Skip("no --slow")
    copy_examples(fashion=True)
    log = tool("mini_train", "--solver", "examples/mnist/lenet_solver.prototxt")
    accuracy = float(re.findall(r"accuracy = (\S+)", log)[-1])
    assert accuracy >= 0.89, accuracy
    return f"accuracy {accuracy}"


def cifar_steps(name):
    copy_examples(fashion=False)
    with training(f"examples/cifar10/cifar10_{name}.prototxt") as (process, wait_for):
        assert math.isfinite(wait_for(r"Iteration 0 .*loss = (\S+)"))
        steps = 0
        while steps < 3:
            process.send_signal(signal.SIGHUP)
            steps = wait_for(r"_iter_(\d+)\.solverstate")
    return f"{steps:.0f} steps"


if __name__ == "__main__":
    main(
        __doc__,
        {
            "shapes of core": partial(shapes, "core", set()),
            "shapes of extra": partial(shapes, "extra", {WINDOW_NET}),
            **{f"lenet_{name}": partial(lenet_learns, name) for name in LENET},
            **{f"cifar10_{name}": partial(cifar_steps, name) for name in CIFAR},
            "LeNet to the end": lenet_to_the_end,
        },
    )

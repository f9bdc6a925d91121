import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import minitrain
from minitrain import layers as L


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("MINI_PYTHON", sys.executable)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield
    sys.modules.pop("mine", None)


def has_gpu():
    net = minitrain.NetSpec()
    net.x = L.Input(shape={"dim": [1]})
    return minitrain.Network(net).gpu is not None


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu" and not has_gpu():
        assert os.environ.get("MINI_REQUIRE_GPU") != "1"
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def classifier():
    """Three classes of four features, in batches of 8."""
    net = minitrain.NetSpec()
    net.x, net.y = L.Input(shape=[{"dim": [8, 4]}, {"dim": [8]}], ntop=2)
    net.fc = L.InnerProduct(net.x, num_output=3, weight_filler={"type": "xavier"})
    net.loss = L.SoftmaxWithLoss(net.fc, net.y)
    return net


@pytest.fixture
def data():
    labels = np.arange(44) % 3
    noise = np.random.default_rng(0).normal(0, 0.2, (44, 4))
    return {"x": np.eye(4)[labels] + noise, "y": labels}


@pytest.fixture
def solver():
    return {"base_lr": 0.3, "momentum": 0.5, "lr_policy": "fixed", "max_iter": 20, "random_seed": 1}


@pytest.fixture
def tool():
    def run(name, *words):
        command = [minitrain.PREFIX / "bin" / name, *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def script(classifier):
    """Runs a program in an interpreter of its own, which must end well, and gives its output."""

    def run(text):
        classifier.save("net.prototxt")
        Path("solver.prototxt").write_text(
            "net: 'net.prototxt' base_lr: 0.1 lr_policy: 'fixed' max_iter: 1000000000"
        )
        start = (
            "import minitrain, numpy as np\nbatch = {'x': np.eye(8, 4), 'y': np.arange(8) % 3}\n"
        )
        command = [sys.executable, "-c", start + textwrap.dedent(text)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run

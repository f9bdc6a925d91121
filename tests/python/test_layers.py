"""Layers of type Python, and C++ ones that Python compiles."""

import sys
from pathlib import Path

import numpy as np
import pytest

import minitrain
from minitrain import layers as L

MODULE = """
import random
import numpy as np
import minitrain as caffe

class Lines(caffe.Layer):
    def setup(self, bottom, top):
        self.number, self.bad = -1, int(self.param_str or -1)
    def reshape(self, bottom, top):
        self.rows = 2 + (self.number + 1) % 3
        top[0].reshape(self.rows, 2)
        top[1].reshape(self.rows, 1)
    def forward(self, bottom, top):
        self.number += 1
        top[0].data[...] = np.random.default_rng(self.number).normal(size=(self.rows, 2))
        top[1].data[...] = top[0].data @ [[2], [-1]]
        self.records = [f"line {self.number}.{row}" for row in range(self.rows)]
        if self.number == self.bad:
            top[0].data[1, 0] = np.nan

class Squares(caffe.Layer):
    factor = 1
    def reshape(self, bottom, top):
        top[0].reshape(1)
    def forward(self, bottom, top):
        self.gap = bottom[0].data - bottom[1].data
        top[0].data[...] = np.sum(self.gap**2) / bottom[0].num / 2
    def backward(self, top, propagate_down, bottom):
        assert propagate_down == [True, False]
        bottom[0].diff[...] = self.factor * self.gap / bottom[0].num

class Doubled(Squares):
    factor = 2

class Estimated(Doubled):
    estimates_gradient = True

class Noisy(Squares):
    def setup(self, bottom, top):
        self.calls, self.seen, self.generator = 0, [], np.random.default_rng(0)
    def forward(self, bottom, top):
        super().forward(bottom, top)
        self.calls += 1
        self.seen.append(self.calls)
        top[0].data[...] += self.calls + np.random.rand() + random.random() + self.generator.random()
        Noisy.latest = self

class Global(Squares):
    calls = 0
    def forward(self, bottom, top):
        super().forward(bottom, top)
        Global.calls += 1
        top[0].data[...] += Global.calls

class Unaudited(Global):
    audited = False

class Fails(Squares):
    calls = 0
    def forward(self, bottom, top):
        self.calls += 1
        self.ratio = 1 / (int(self.param_str) - self.calls)
        super().forward(bottom, top)

class Clears(Squares):
    def forward(self, bottom, top):
        super().forward(bottom, top)
        bottom[1].data[1] = 0

class Picks(Squares):
    def reshape(self, bottom, top):
        top[0].reshape(1 + np.count_nonzero(bottom[0].data))

class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(2)
        self.blobs[0].data[...] = 0.5
    def forward(self, bottom, top):
        self.x = bottom[0].data.copy()
        top[0].data[...] *= self.blobs[0].data
    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * self.x).sum(0)
        bottom[0].diff[...] *= self.blobs[0].data
"""


@pytest.fixture(autouse=True)
def module(in_folder):
    Path("mine.py").write_text(MODULE)


def regression(loss, param_str="", bad="", gain=False, weight=1):
    net = minitrain.NetSpec()
    net.x, net.y = L.Python(module="mine", layer="Lines", param_str=bad, ntop=2)
    if gain:
        net.gain = L.Python(net.x, module="mine", layer="Gain", in_place=True)
    net.fc = L.InnerProduct(net.x, num_output=1, weight_filler={"type": "xavier"})
    options = {"module": "mine", "layer": loss, "param_str": param_str} if loss else {}
    net.loss = (L.Python if loss else L.EuclideanLoss)(net.fc, net.y, loss_weight=weight, **options)
    return net


@pytest.fixture
def train(device, solver):
    def run(net, **settings):
        settings = {"device": device, "python_layers": True, "allow": "files-moved", **settings}
        trainer = minitrain.Trainer(solver, net, **settings)
        trainer.fit()
        return trainer

    return run


@pytest.mark.parametrize("debug", [False, True])
def test_a_python_loss_on_batches_of_varying_size_trains_as_the_built_in_one(train, solver, debug):
    solver["max_iter"] = 60
    ours = train(regression("Squares", weight=0.5), debug=debug).read("fc.weight")
    np.testing.assert_allclose(ours, train(regression("", weight=0.5)).read("fc.weight"), 1e-3)
    np.testing.assert_allclose(ours, [[2, -1]], atol=0.1)


def test_a_layer_in_place_learns_its_own_parameters(train):
    trainer = train(regression("", gain=True, weight=0.3))
    gain = trainer.read("gain.0")
    assert abs(gain - 0.5).min() > 0.1
    np.testing.assert_allclose(gain * trainer.read("fc.weight"), [[2, -1]], atol=0.2)


def test_a_wrong_gradient_is_found_unless_it_is_meant(train):
    with pytest.warns(minitrain.RunWarning) as caught:
        train(regression("Doubled", weight=0.1))
    assert [(w.message.code, w.message.layer, w.message.help) for w in caught] == [
        (
            "wrong-gradient",
            "loss",
            "backward is 2 times the slope here: look for a missing factor or term\n"
            "if backward is meant as an estimate, give the class estimates_gradient = True",
        )
    ]
    train(regression("Estimated", weight=0.1))


def test_counters_and_random_draws_move_on_once_a_batch(train):
    train(regression("Noisy"))
    assert sys.modules["mine"].Noisy.latest.seen == list(range(1, 21))
    with pytest.raises(minitrain.Error, match="audited = False") as caught:
        train(regression("Global"))
    assert caught.value.code == "not-replayable"
    assert train(regression("Unaudited")).iteration == 20


@pytest.mark.parametrize("call", [1, 6])
def test_an_exception_keeps_its_traceback_and_gains_the_layer_and_iteration(train, call):
    with pytest.raises(minitrain.Error) as caught:
        train(regression("Fails", str(call)))
    error = caught.value
    assert (error.code, error.layer, error.iteration) == ("exception", "loss", call - 1)
    assert error.message == "ZeroDivisionError: division by zero"
    assert 'mine.py", line' in error.because and "self.ratio = 1 /" in error.because
    assert isinstance(error.__cause__, ZeroDivisionError)
    assert Path("solver_iter_5.caffemodel").exists() == (call == 6)


def test_a_data_layers_bad_value_is_named_by_its_record(train):
    with pytest.raises(minitrain.Error) as caught:
        train(regression("Squares", bad="7"))
    error = caught.value
    assert (error.code, error.record, error.iteration) == ("non-finite", "line 7.1", 7)


@pytest.mark.parametrize(
    ("layer", "code", "message"),
    [
        ("Clears", "input-modified", "forward() changed y, and may only read it"),
        (
            "Picks",
            "shape-mismatch",
            "the shape of loss depends on values: it is [3] for this batch, and [1] for bottoms "
            "of zeros",
        ),
        ("Sqares", "unknown-layer", "the module mine has no class Sqares"),
    ],
)
def test_mistakes_are_refused_by_name(train, layer, code, message):
    with pytest.raises(minitrain.Error) as caught:
        train(regression(layer))
    assert (caught.value.code, caught.value.message, caught.value.layer) == (code, message, "loss")


def test_no_module_is_imported_without_leave(tool):
    Path("mine.py").write_text("open('imported', 'w').close()\nimport caffe")
    regression("").save("net.prototxt")
    with pytest.raises(minitrain.Error, match="python_layers=True"):
        minitrain.Network("net.prototxt")
    refused = tool("mini_check", "--model", "net.prototxt")
    assert (refused.returncode, "pass --python-layers" in refused.stderr) == (2, True)
    assert not Path("imported").exists()
    allowed = tool("mini_check", "--model", "net.prototxt", "--python-layers")
    assert "change its `import caffe` to `import minitrain as caffe`" in allowed.stderr


def test_mini_train_runs_them_to_the_bits_of_fit(device, tool):
    regression("Squares").save("net.prototxt")
    Path("solver.prototxt").write_text(
        "net: 'net.prototxt' base_lr: 0.1 lr_policy: 'fixed' max_iter: 9 snapshot_prefix: 'tool' "
        "test_iter: 2 test_interval: 3"
    )
    words = ["--solver", "solver.prototxt", "--python-layers", "--deterministic"]
    done = tool("mini_train", *words, "--device", device)
    assert done.returncode == 0, done.stderr
    settings = {"device": device, "deterministic": True, "python_layers": True}
    minitrain.Trainer("solver.prototxt", set="snapshot_prefix=fit", **settings).fit()
    assert Path("fit_iter_9.caffemodel").read_bytes() == Path("tool_iter_9.caffemodel").read_bytes()

    resumed = tool("mini_train", *words, "--snapshot=auto", "--set", "max_iter=12")
    assert "Layer x starts again from its first batch" in resumed.stderr
    regression("Fails", "4").save("net.prototxt")
    failed = tool("mini_train", *words)
    assert failed.returncode == 3
    assert "error[exception]: ZeroDivisionError" in failed.stderr
    assert "saved tool_iter_3.solverstate" in failed.stderr


def test_the_focal_loss_is_built_once_and_trains(device, solver, data, monkeypatch):
    cache = Path("../cache").resolve()  # for both devices, since a process loads a type only once
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    source = minitrain.PREFIX / "share/minitrain/models/focal_loss/focal_loss.cpp"
    assert minitrain.load_layer(source) == ["FocalLoss"]
    (library,) = cache.glob("**/layer.dir/**/*.o")
    built = library.stat().st_mtime_ns
    assert (minitrain.load_layer(source), library.stat().st_mtime_ns) == (["FocalLoss"], built)

    net = minitrain.NetSpec()
    net.x, net.y = L.Input(shape=[{"dim": [8, 4]}, {"dim": [8]}], ntop=2)
    net.loss = L.FocalLoss(L.InnerProduct(net.x, num_output=3), net.y, gamma=1.5)
    losses = []
    minitrain.Trainer(solver, net, device=device).fit(data, on_step=lambda _, x: losses.append(x))
    assert losses[-1] < losses[0] / 4


def test_a_layer_that_does_not_compile_gives_the_compilers_words():
    Path("a $(b);.cpp").write_text("int x = missing;")
    with pytest.raises(minitrain.Error, match=r"(?s)does not compile.*missing"):
        minitrain.load_layer("a $(b);.cpp")

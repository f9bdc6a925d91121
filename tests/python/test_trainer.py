import itertools
import threading
from pathlib import Path

import numpy as np
import pytest

import minitrain
from minitrain import layers as L


def cut(data, size=8):
    return [[x[i : i + size] for x in data.values()] for i in range(0, len(data["y"]), size)]


def weights(trainer):
    return [trainer.read(name).tolist() for name in trainer.parameters()]


@pytest.fixture
def make(device, classifier, solver):
    def trainer(fields=(), **settings):
        fields = {**solver, **dict(fields)}
        return minitrain.Trainer(fields, classifier, device=device, deterministic=True, **settings)

    return trainer


TESTED = {"test_interval": 10, "test_whole_set": True}


def test_arrays_train_and_are_tested_exactly(make, data):
    trainer, tests = make(TESTED), []
    results = trainer.fit(data, data, on_test=lambda i, found: tests.append(i))
    assert (tests, results["f1"]) == ([0, 10, 20], 1)
    scores = data["x"] @ trainer.read("fc.weight").T + trainer.read("fc.bias")
    losses = np.log(np.exp(scores).sum(1)) - scores[np.arange(44), data["y"]]
    assert results["loss"] == pytest.approx(losses.mean(), rel=2e-3)
    assert trainer.test(cut(data, 8)) == results
    assert Path("solver_iter_20.caffemodel").exists() and Path("solver_report.html").exists()


@pytest.mark.parametrize("iter_size", [1, 3])
def test_fit_equals_steps_even_if_the_loader_reuses_its_buffers(make, data, iter_size):
    def reusing():
        x, y = np.empty((8, 4), np.float32), np.empty(8)
        for batch in itertools.cycle(cut(data)[:5]):
            x[...], y[...] = batch
            yield x, y

    fitted, stepped = make({"iter_size": iter_size}), make({"iter_size": iter_size})
    fitted.fit(reusing())
    batches = itertools.cycle(cut(data)[:5])
    for _ in range(20):
        stepped.step(*itertools.islice(batches, iter_size))
    assert weights(fitted) == weights(stepped)


@pytest.mark.parametrize("form", [dict, cut, lambda data: itertools.cycle(cut(data))])
def test_a_stopped_fit_goes_on_as_if_unbroken(make, data, form):
    unbroken, stopped, given = make(), make({"snapshot_prefix": "stopped"}), form(data)
    unbroken.fit(form(data))
    stopped.fit(given, on_step=lambda i, loss: i == 7 and stopped.stop())
    assert stopped.iteration == 7
    stopped.fit(given)
    assert weights(stopped) == weights(unbroken)


def test_a_resumed_fit_of_arrays_equals_an_unbroken_one(make, data):
    first = make({"snapshot": 7})
    first.fit(data)
    second = make({"snapshot": 7}, snapshot="solver_iter_7.solverstate", allow="files-moved")
    second.fit(data)
    assert weights(second) == weights(first)


def test_fit_ends_with_the_bits_of_mini_train(device, tool):
    random = np.random.default_rng(3)
    np.save("x.npy", random.integers(0, 255, (60, 1, 8, 8), np.uint8))
    np.save("y.npy", np.arange(60) % 3)
    made = tool("mini_data", "npy", "x.npy", "set", "--labels", "y.npy", "--val-share", "0")
    assert made.returncode == 0, made.stderr
    net = minitrain.NetSpec()
    transform = {"scale": 0.01, "mirror": True, "crop_size": 6}
    net.x, net.y = L.Data(source="set/train_lmdb", batch_size=7, transform_param=transform, ntop=2)
    x = L.Convolution(net.x, num_output=8, kernel_size=3, weight_filler={"type": "msra"})
    net.fc = L.InnerProduct(L.Dropout(L.BatchNorm(x)), num_output=3, weight_filler={"type": "msra"})
    net.loss = L.SoftmaxWithLoss(net.fc, net.y)
    net.save("net.prototxt")
    Path("solver.prototxt").write_text(
        "net: 'net.prototxt' type: 'Adam' base_lr: 0.01 lr_policy: 'cosine' max_epochs: 3 "
        "display: 9 test_interval: 9 test_iter: 2 snapshot_prefix: 'tool'"
    )
    done = tool("mini_train", "--solver=solver.prototxt", "--deterministic", "--device", device)
    assert done.returncode == 0, done.stderr
    minitrain.Trainer(
        "solver.prototxt",
        set={"snapshot_prefix": "fit"},
        device=device,
        deterministic=True,
        allow="all",
    ).fit()
    assert (
        Path("fit_iter_27.caffemodel").read_bytes() == Path("tool_iter_27.caffemodel").read_bytes()
    )
    assert Path("fit_metrics.csv").read_text() == Path("tool_metrics.csv").read_text()


def test_a_bad_label_names_its_batch_and_row_and_the_trainer_goes_on(make, data):
    data["y"][19] = 3
    trainer, batches = make(), cut(data)
    with pytest.raises(minitrain.Error) as caught:
        trainer.fit(batches)
    assert str(caught.value) == (
        "error[label-out-of-range]: label 3 is outside [0, 3)\n"
        "  layer    loss (SoftmaxWithLoss), net:3\n"
        "  blob     y[3], train iteration 2\n"
        '  record   "batch 2 of epoch 0, row 3" in the given data\n'
        "  because  layer fc has num_output: 3 (net:2)\n"
        "  help     labels count from 0: set num_output to 4, or give 3 as loss_param.ignore_label\n"
        "  state    no update used this batch; saved solver_iter_2.solverstate"
    )
    with pytest.raises(minitrain.Error) as caught:
        trainer.fit(data)
    assert caught.value.record == "row 19"
    data["y"][19] = 1
    trainer.fit(batches)
    assert trainer.iteration == 20


def test_a_nan_is_traced_to_its_row_or_skipped(make, data):
    data["x"][42, 1] = np.nan
    with pytest.raises(minitrain.Error) as caught:
        make().fit(cut(data))
    assert (caught.value.blob, caught.value.record) == ("x", "batch 5 of epoch 0, row 2")
    with pytest.warns(minitrain.RunWarning, match="Skipp"):
        trainer = make(allow="files-moved")
        trainer.fit(cut(data), max_skips=3)
    assert trainer.iteration == 20 and np.isfinite(trainer.read("fc.weight")).all()


@pytest.mark.parametrize("where", ["loader", "callback"])
def test_the_programs_own_exception_comes_back_after_a_save(make, data, where):
    def loader():
        yield from cut(data)[:4]
        raise KeyError("mine")

    def callback(iteration, loss):
        if iteration == 4 and where == "callback":
            raise KeyError("mine")

    trainer = make()
    with pytest.raises(KeyError) as caught:
        trainer.fit(loader(), on_step=callback)
    assert caught.traceback[-1].name == where
    assert "saved solver_iter_4.solverstate" in caught.value.__notes__[-1]
    trainer.fit(data)
    assert trainer.iteration == 20


def test_data_that_ends_is_told_of(make, data):
    trainer = make({"iter_size": 4})
    with pytest.warns(minitrain.RunWarning, match="The data has ended at iteration 1 of 20"):
        trainer.fit(iter(cut(data)))
    assert Path("solver_iter_1.solverstate").exists()
    with pytest.raises(minitrain.Error, match="the test data has no batch"):
        make(TESTED, allow="files-moved").fit(data, iter(cut(data)))


def test_missing_and_unfit_data_are_refused(make, data):
    for arguments, message in (
        ((), "nothing fills the inputs of the train net"),
        ((data,), "nothing fills the inputs of the test net"),
        (({"x": data["x"], "y": [0]}, data), "the arrays have the lengths"),
        (("file.npy", data), "the data is a str"),
        (([{"x": data["x"]}], data), "the input y is not given"),
    ):
        with pytest.raises(minitrain.Error, match=message):
            make(TESTED).fit(*arguments)


def test_callbacks_read_and_write_and_nothing_else_gets_in(make, data):
    trainer, seen = make({"max_iter": 2, "momentum": 0}, keep=["fc*"]), []

    def from_another_thread():
        with pytest.raises(minitrain.Error) as caught:
            trainer.read("fc.bias")
        seen.append(caught.value.message)

    def callback(iteration, loss):
        np.testing.assert_allclose(
            trainer.read("fc.diff").sum(0), trainer.read("fc.1.diff"), atol=1e-6
        )
        trainer.params["fc"]["bias"][...] = iteration
        with pytest.raises(minitrain.Error, match="in the middle of another call"):
            trainer.skip()
        thread = threading.Thread(target=from_another_thread)
        thread.start()
        thread.join()

    trainer.fit(data, on_step=callback)
    assert seen == ["the Trainer is busy in another thread"] * 2
    assert (
        make({"max_iter": 2}, weights="solver_iter_2.caffemodel").read("fc.1").tolist() == [2] * 3
    )


def test_a_second_save_holds_what_was_written_since_the_first(make, data, classifier):
    trainer = make(allow="files-moved")
    trainer.step(cut(data)[0])
    trainer.save()
    bias = trainer.params["fc"][1]
    trainer.save()
    assert not Path("solver_earlier_1").exists()
    for value in (4, 5):
        bias[...] = value
        trainer.save()
    assert (
        minitrain.Network(classifier, "solver_iter_1.caffemodel").read("fc.1").tolist() == [5] * 3
    )


def test_ctrl_c_saves_and_the_trainer_goes_on(script):
    assert script("""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        trainer = minitrain.Trainer("solver.prototxt")

        def press():
            while trainer.iteration < 50:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=press).start()
        try:
            trainer.fit(batch, progress=False)
        except KeyboardInterrupt:
            print(os.path.exists(f"solver_iter_{trainer.iteration}.solverstate"))
        print(trainer.step(batch) > 0)
    """) == ("True\nTrue\n")


def test_the_interpreter_ends_well_while_a_daemon_trains(script):
    assert script("""
        import threading, time
        trainer = minitrain.Trainer("solver.prototxt")
        threading.Thread(target=lambda: [trainer.step(batch) for _ in range(10**9)], daemon=True).start()
        while trainer.iteration < 50:
            time.sleep(0.01)
        print("the end")
    """) == ("the end\n")


def test_memory_is_flat_over_100_000_steps(script):
    growth = script("""
        import resource
        trainer = minitrain.Trainer("solver.prototxt", set={"max_iter": 100_000}, allow="all")
        for _ in range(5000):
            trainer.step(batch)
        trainer.fit([batch], on_step=lambda i, _: i == 10_000 and trainer.stop(), progress=False)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for _ in range(40_000):
            trainer.step(batch)
        trainer.fit([batch], on_step=lambda *_: None, progress=False)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(growth) < 2048  # KiB, which 24 bytes a step would pass

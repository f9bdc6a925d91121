import gc
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minitrain
from minitrain import layers as L
from minitrain.parameters import DeviceParameter


def identity(*shape):
    net = minitrain.NetSpec()
    net.x = L.Input(shape={"dim": shape})
    net.y = L.Power(net.x)
    return net


@pytest.fixture
def small():
    net = minitrain.NetSpec()
    net.data = L.Input(shape={"dim": [1, 2, 4, 4]})
    net.conv = L.Convolution(net.data, num_output=3, kernel_size=3, weight_filler={"type": "msra"})
    net.out = L.TanH(net.conv)
    return net


PIXELS = np.random.default_rng(1).normal(size=(2, 2, 4, 4)).astype(np.float32)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "dtype",
    ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ">f4", "longdouble"],
)
def test_any_real_type_and_any_strides_are_read(device, dtype):
    net = minitrain.Network(identity(1), device=device)
    random = np.random.default_rng(2)
    whole = random.integers(0, 100, (4, 5, 6, 3)).astype(dtype)
    whole.flags.writeable = False
    for _ in range(12):
        steps = tuple(slice(None, None, step) for step in random.choice([1, 1, 2, -1, 9], 4))
        view = whole[steps].transpose(random.permutation(4))
        np.testing.assert_array_equal(net.forward(x=view)["y"], view.astype(np.float32))
    repeated = np.broadcast_to(whole[0, 0, 0], (7, 3))
    np.testing.assert_array_equal(net.forward(repeated)["y"], repeated.astype(np.float32))


def test_lists_scalars_and_dlpack_are_arrays_too(device):
    net = minitrain.Network(identity(2), device=device)
    assert net.forward(x=[1, 2.5])["y"].tolist() == [1, 2.5]
    assert net.forward(x=3)["y"].tolist() == 3
    assert net.forward(x=OnlyDlpack(np.arange(6)[::2]))["y"].tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": np.array(["a"])}, "the array for x holds <U1"),
        ({"x": None}, "the array for x holds object"),
        ({"x": np.ones(2, complex)}, "the array for x holds complex128"),
        ({"x": OnlyDlpack(np.ones(2, complex))}, "the array for x does not hold real numbers"),
        ({"x": np.ma.masked_equal([1, 2], 2)}, "the array for x has masked elements"),
        ({"x": np.ones((0, 2))}, "the array for x has the shape [0, 2]"),
        ({"X": [1]}, 'the net has no input "X"'),
        ({}, "the input x is not given"),
        ([[1], [2]], "the net has the inputs ['x'], and the batch is a list of 2"),
    ],
)
def test_a_wrong_input_is_refused_and_the_net_goes_on(given, message):
    net = minitrain.Network(identity(2), device="cpu")
    with pytest.raises(minitrain.Error) as caught:
        net.forward(given)
    assert caught.value.message == message
    assert net.forward(x=[4])["y"].tolist() == [4]


def test_an_error_has_the_json_keys_and_survives_pickling(device):
    with pytest.raises(minitrain.Error) as caught:
        minitrain.Network(identity(2), device=device).forward(x=[[0, 1], [np.inf, 2]])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.index, error.value) == ("non-finite", [1, 0], np.inf)
    assert (error.pass_, error.record) == ("forward", None)
    assert str(error).startswith("error[non-finite]: ")


def test_params_are_the_nets_own(device, small):
    net = minitrain.Network(small, device=device, keep="conv", precision="fp32")
    once = net.forward(PIXELS)["conv"]
    net.params["conv"][0] *= 2
    np.testing.assert_allclose(net.forward(PIXELS)["conv"], 2 * once, rtol=1e-5)
    net.params["conv"]["weight"][1:, 0] = 0
    assert [np.count_nonzero(kernel) for kernel in net.read("conv.weight")] == [18, 9, 9]
    net.params["conv"][1] = [1, 2, 3]
    net.save("edited.caffemodel")
    assert minitrain.Network(small, "edited.caffemodel").read("conv.bias").tolist() == [1, 2, 3]
    with pytest.raises(minitrain.Error, match="holds nan"):
        net.params["conv"][1] = [0, np.nan, 0]


def test_no_change_to_a_parameter_on_a_gpu_is_lost(small):
    net = minitrain.Network(small, device="cpu")
    bias = DeviceParameter(net, "conv.bias")
    bias += 1
    bias[1:] = bias[1:] * 3
    np.from_dlpack(bias)[0] = 2
    assert (net.read("conv.bias").tolist(), bias.shape, (bias + 1).sum()) == ([2, 3, 3], (3,), 11)
    for write_to_a_copy in (lambda: bias.fill(0), lambda: bias[:].fill(0)):
        with pytest.raises(ValueError, match="read-only"):
            write_to_a_copy()


def test_blobs_are_read_by_name_if_kept(device, small):
    net = minitrain.Network(small, device=device)
    out = net.forward(PIXELS)["out"]
    np.testing.assert_array_equal(net.blobs["out"], out)
    assert net.shapes == {"data": (1, 2, 4, 4), "conv": (1, 3, 2, 2), "out": (1, 3, 2, 2)}
    with pytest.raises(minitrain.Error, match="name it in the setting `keep`"):
        net.blobs["conv"]
    net = minitrain.Network(small, device=device, keep="*")
    net.forward(PIXELS)
    np.testing.assert_allclose(np.tanh(net.blobs["conv"]), net.blobs["out"], atol=1e-6)


def test_arrays_outlive_their_net_and_its_later_passes(small):
    net = minitrain.Network(small, device="cpu")
    arrays = [net.params["conv"][0], net.forward(PIXELS)["out"]]
    copies = [array.copy() for array in arrays]
    net.forward(-PIXELS)
    del net
    gc.collect()
    minitrain.Network(small, device="cpu").forward(PIXELS)
    for array, copy in zip(arrays, copies, strict=True):
        np.testing.assert_array_equal(array, copy)


def test_threads_share_a_net_and_make_their_own(device):
    shared = minitrain.Network(identity(1), device=device)

    def work(i):
        net = shared if i % 2 else minitrain.Network(identity(1), device=device)
        return net.forward(x=np.full(1 + i % 5, i))["y"][-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == list(range(200))


def test_a_forked_child_is_refused_the_old_net_and_can_make_its_own(script):
    assert script("""
        import os, sys
        wide = {"x": np.ones((99999, 4)), "y": np.zeros(99999)}
        trainer = minitrain.Trainer("solver.prototxt", device="cpu", seed=1)
        loss = trainer.step(wide)
        if os.fork() == 0:
            try:
                trainer.step(wide)
            except minitrain.Error as error:
                print(error.message)
            del trainer
            print(minitrain.Trainer("solver.prototxt", device="cpu", seed=1).step(wide) == loss)
            sys.exit(0)
        print(os.wait()[1], trainer.step(wide) < loss)
    """) == ("this Trainer was made before a fork\nTrue\n0 True\n")


def test_wrong_settings_are_named(small):
    for settings, message in (
        ({"devise": "cpu"}, "did you mean device"),
        ({"device": "cuda"}, "use one of auto, cpu, gpu"),
        ({"seed": "one"}, "seed cannot be 'one'"),
        ({"allow": "zero-wieghts"}, "did you mean zero-weights"),
    ):
        with pytest.raises(minitrain.Error, match=message):
            minitrain.Network(small, **settings)


def test_warnings_and_the_log_use_pythons_own(classifier, solver, caplog, capfd):
    caplog.set_level(logging.INFO, "minitrain")
    with pytest.warns(minitrain.RunWarning) as caught:
        minitrain.Trainer({**solver, "gamma": 0.5}, classifier, device="cpu")
    assert [(w.message.code, w.filename) for w in caught] == [("no-effect", __file__)]
    assert "Running on the CPU" in caplog.text
    assert capfd.readouterr().err == ""

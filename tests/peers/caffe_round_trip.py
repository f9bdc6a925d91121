"""Caffe 1.0 runs weights that we trained and resumes from our state; our log reads as its own.

python caffe_round_trip.py --bin build/bin, with a Python that has pycaffe
"""

import os
import re
import struct
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
from caffe_support import main, mini_run, peer, require_close, tool

os.environ.update(GLOG_minloglevel="2")  # quiets Caffe; tool() does not pass it on

# Caffe saves no position in the data, so the snapshot falls after a whole pass over it.
RECORDS, BATCH, SNAPSHOT, END = 40, 4, 10, 15
XAVIER = 'weight_filler { type: "xavier" }'
NET = f"""
name: "round trip"
layer {{ name: "data" type: "Data" top: "data" top: "label" transform_param {{ scale: 0.01 }}
  data_param {{ source: "lmdb" backend: LMDB batch_size: {BATCH} }} }}
layer {{ name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param {{ num_output: 4 kernel_size: 3 bias_term: false {XAVIER} }} }}
layer {{ name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }}
layer {{ name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param {{ bias_term: true }} }}
layer {{ name: "prelu" type: "PReLU" bottom: "conv" top: "prelu" }}
layer {{ name: "spp" type: "SPP" bottom: "prelu" top: "spp" spp_param {{ pyramid_height: 2 }} }}
layer {{ name: "steps" type: "Reshape" bottom: "spp" top: "steps"
  reshape_param {{ shape {{ dim: [{BATCH}, 1, -1] }} }} }}
layer {{ name: "starts" type: "DummyData" top: "first" top: "rest" dummy_data_param {{
  shape {{ dim: [1, 1] }} data_filler {{ value: 0 }}
  shape {{ dim: [{BATCH - 1}, 1] }} data_filler {{ value: 1 }} }} }}
layer {{ name: "cont" type: "Concat" bottom: "first" bottom: "rest" top: "cont"
  concat_param {{ axis: 0 }} }}
layer {{ name: "lstm" type: "LSTM" bottom: "steps" bottom: "cont" top: "lstm"
  recurrent_param {{ num_output: 5 {XAVIER} }} }}
layer {{ name: "rnn" type: "RNN" bottom: "lstm" bottom: "cont" top: "rnn"
  recurrent_param {{ num_output: 6 {XAVIER} }} }}
layer {{ name: "score" type: "InnerProduct" bottom: "rnn" top: "score"
  inner_product_param {{ num_output: 3 {XAVIER} }} }}
layer {{ name: "accuracy" type: "Accuracy" bottom: "score" bottom: "label" top: "accuracy"
  include {{ phase: TEST }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }}
"""
SOLVER = f"""
net: "net.prototxt" base_lr: 0.02 weight_decay: 0.01 solver_mode: CPU random_seed: 1
lr_policy: "multistep" stepvalue: [4, 12] gamma: 0.5
max_iter: {END} snapshot: {SNAPSHOT} snapshot_prefix: "run"
"""
SOLVERS = {
    "SGD": "momentum: 0.9",
    "Nesterov": "momentum: 0.9",
    "AdaGrad": "",
    "RMSProp": "rms_decay: 0.9",
    "AdaDelta": "momentum: 0.9 delta: 1e-3",
    "Adam": "momentum: 0.9",
}


def train(solver_lines, net=NET):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (RECORDS, 8, 8), np.uint8)
    Path("images").write_bytes(struct.pack(">4i", 0x803, *pixels.shape) + pixels.tobytes())
    labels = bytes(i % 3 for i in range(RECORDS))
    Path("labels").write_bytes(struct.pack(">2i", 0x801, RECORDS) + labels)
    tool("mini_data", "idx", "--out", "lmdb", "--images", "images", "--labels", "labels")
    Path("net.prototxt").write_text(net)
    Path("solver.prototxt").write_text(SOLVER + solver_lines)
    return tool("mini_train", "--solver", "solver.prototxt")


def same_outputs():
    caffe = peer("caffe")
    # An option of our own goes into the weights file, and must not trouble Caffe.
    train("", NET.replace('top: "loss"', 'top: "loss" loss_param { label_smoothing: 0.1 }'))
    weights = f"run_iter_{END}.caffemodel"
    ours = mini_run(NET, {}, "--weights", weights, "--blobs", "score,prelu")
    net = caffe.Net("run.prototxt", caffe.TEST, weights=weights)
    net.forward()
    return f"{max(require_close(k, ours[k], net.blobs[k].data, 1e-5) for k in ours):.1e}"


def resumes(kind):
    caffe = peer("caffe")

    def weights(net):
        return {(name, k): b.data.copy() for name, p in net.params.items() for k, b in enumerate(p)}

    train(f'type: "{kind}" {SOLVERS[kind]}')
    ours = weights(caffe.Net("net.prototxt", caffe.TRAIN, weights=f"run_iter_{END}.caffemodel"))
    solver = caffe.get_solver("solver.prototxt")
    solver.restore(f"run_iter_{SNAPSHOT}.solverstate")
    assert solver.iter == SNAPSHOT
    start = weights(solver.net)
    solver.step(END - SNAPSHOT)
    theirs = weights(solver.net)
    errors = [require_close(k, ours[k] - start[k], theirs[k] - start[k], 2e-4) for k in start]
    return f"the updates differ by {max(errors):.1e}"


def log_conventions():
    """Reads the log by the rules that parse_log.py, parse_log.sh and DIGITS depend on."""
    lines = train("display: 5 test_interval: 10 test_iter: 2").splitlines()
    iteration, start, rows = None, None, {}
    for line in lines:
        date, time, thread, place, message = line.split(maxsplit=4)
        assert date[0] in "IW" and thread.isdigit() and place.endswith("]"), line
        when = datetime.strptime(f"2000{date[1:]} {time}", "%Y%m%d %H:%M:%S.%f")
        if start is None and "Solving" in line:
            assert "] Solving " in line, line
            start = when
        for number in re.findall(r"Iteration (\d+)", line):
            assert message.startswith("Iteration") and start is not None, line
            iteration = int(number)
        for rate in re.findall(r"lr = (\S+)", line):
            rows["lr", iteration] = float(rate)
        for net, name, value in re.findall(
            r"^(Train|Test) net output #\d+: (\S+) = (\S+)", message
        ):
            rows[f"{net} {name}", iteration] = float(value)
    assert [rows.pop(("lr", i)) for i in (0, 5, 10)] == [0.02, 0.01, 0.01]
    expected = {("Train loss", i) for i in (0, 5, 10)}
    expected |= {(f"Test {name}", i) for name in ("loss", "accuracy") for i in (0, 10)}
    assert rows.keys() == expected, rows
    saves = [i for i, line in enumerate(lines) if "] Snapshotting to" in line]
    assert len(saves) == 2 and all("] Snapshotting solver state" in lines[i + 1] for i in saves)


if __name__ == "__main__":
    checks = {f"Caffe resumes {kind}": partial(resumes, kind) for kind in SOLVERS}
    main(__doc__, {"Caffe gives our outputs": same_outputs, **checks, "the log": log_conventions})

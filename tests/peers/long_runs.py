"""Memory stays flat: over 100,000 iterations, and for the zoo's FCN-8s on images of 200 sizes.

python long_runs.py --bin build/bin --zoo DIR

It uses a GPU if there is one. The FCN has a sixteenth of its channels unless --slow is given.
"""

import csv
import re
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
from caffe_support import main, options, tool, zoo

DATA = """
layer {{ name: "data" type: "Data" top: "data" top: "label"
  transform_param {{ mean_value: 110 scale: 0.02 {} }}
  data_param {{ source: "set/train_lmdb" label_source: "set/train_labels_lmdb" shuffle: true
    batch_size: {} }} }}
"""
LOSS = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }'
SMALL_NET = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 1 } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
layer { name: "score" type: "Convolution" bottom: "conv" top: "score"
  convolution_param { num_output: 4 kernel_size: 1 } }
"""


def write_png(path, pixels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width = pixels.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if pixels.ndim == 3 else 0, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    path.parent.mkdir(exist_ok=True)
    chunks = b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def make_pairs(sizes):
    """Noise with a red, green or blue rectangle, whose pixels have the label 1, 2 or 3."""
    random = np.random.default_rng(0)
    for i, (height, width) in enumerate(sizes):
        image = random.integers(0, 128, (height, width, 3), np.uint8)
        mask = np.zeros((height, width), np.uint8)
        top, left = random.integers(height // 3), random.integers(width // 3)
        box = np.s_[top : top + 2 * height // 3, left : left + 2 * width // 3]
        image[box][..., i % 3] += 127
        mask[box] = 1 + i % 3
        write_png(Path(f"images/{i}.png"), image)
        write_png(Path(f"masks/{i}.png"), mask)
    tool("mini_data", "pairs", "images", "masks", "set", "--val-share", "0")


def mebibytes(pid):
    """Resident on the host, and in use on the GPU: by all, where a container hides whose it is."""
    host = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
    if not shutil.which("nvidia-smi"):
        return host, 0

    def query(what):
        command = ["nvidia-smi", what, "--format=csv,noheader,nounits"]
        return subprocess.check_output(command, text=True)

    own = re.search(rf"(?m)^{pid}, (\d+)", query("--query-compute-apps=pid,used_memory"))
    return host, float(own[1] if own else query("--query-gpu=memory.used").split()[0])


def train(net, iterations, lines):
    """Requires that the loss halves, and that memory's last third tops its second by 3% at most."""
    fillers = r'\g<0> weight_filler { type: "msra" }'
    Path("net.prototxt").write_text(re.sub(r"convolution_param {(?! weight)", fillers, net) + LOSS)
    period = iterations // 100
    Path("solver.prototxt").write_text(
        f'net: "net.prototxt" type: "Adam" momentum: 0.9 lr_policy: "fixed" random_seed: 1 {lines}'
        f' display: {period} average_loss: 20 max_iter: {iterations * 2} snapshot_prefix: "run"'
    )
    command = [options.bin / "mini_train", "--solver", "solver.prototxt"]
    samples = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr:
            if ", lr = " in line and len(samples) <= 100:
                samples.append(mebibytes(run.pid))
                if len(samples) > 100:
                    run.terminate()
    assert run.returncode == 0, line
    with open("run_metrics.csv") as table:
        rows = [row for row in csv.DictReader(table) if row["name"] == "total loss"]
    losses = [float(row["value"]) for row in rows if row["phase"] == "train"]
    assert losses[100] < losses[0] / 2, losses
    middle, last = np.max(samples[33:67], axis=0), np.max(samples[67:], axis=0)
    assert (last <= 1.03 * middle).all(), samples
    memory = f"host {middle[0]:.1f} then {last[0]:.1f} MiB, GPU {middle[1]:.0f} then {last[1]:.0f}"
    return f"loss {losses[0]:.3g} to {losses[100]:.3g}; {memory}"


def many_iterations():
    make_pairs([(9, 9)] * 50)
    lines = "base_lr: 0.01 test_interval: 500 test_whole_set: true snapshot: 1000 keep_snapshots: 1"
    return train(DATA.format("crop_size: 6 mirror: true", 4) + SMALL_NET, 100_000, lines)


def many_sizes():
    net = next(zoo().glob("**/voc-fcn8s/deploy.prototxt")).read_text()
    net = net[net.index("layer {", net.index('"Input"')) :]
    bilinear = r'\1 weight_filler { type: "bilinear" } group: 21'
    net = re.sub(r'(?s)("Deconvolution".*?convolution_param {)', bilinear, net)
    if not options.slow:
        net = re.sub(r"num_output: (?!21)(\d+)", lambda n: f"num_output: {int(n[1]) // 16}", net)
    step = 16 if options.slow else 2
    make_pairs([(40 + step * (i % 20), 40 + step * (i // 20)) for i in range(200)])
    return train(DATA.format("", 1) + net, 600, f"base_lr: {1e-4 if options.slow else 1e-3}")


if __name__ == "__main__":
    main(__doc__, {"100,000 iterations": many_iterations, "FCN-8s on 200 sizes": many_sizes})

"""The zoo's fork nets: five get gradients in their first layer, and three more load as they are.

python forks_nets.py --bin build/bin --zoo DIR
"""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
from caffe_support import main, mini_run, tool, zoo

# The blob of scores and the image's side; None for a net with data and a loss of its own.
TRAINED = {
    "deploy_resnext50-32x4d": ("classifier", 224),
    "deploy_xception-dw": ("classifier", 299),
    "SE-ResNet-50": ("classifier", 224),
    "shufflenet_v2_x0.5": ("fc", 224),
    "train_val_fp16": None,
}
FORWARD = {"SSD": "detection_out", "deploy": "detection_out", "pspnet50_ADE20K_473": "conv6_interp"}
LOSS = """
layer {{ name: "label" type: "Input" top: "label" input_param {{ shape {{ dim: 2 }} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "{}" bottom: "label" top: "loss" }}
"""


def find(name):
    (path,) = (zoo() / "forks").glob(f"**/{name}.prototxt")
    return path


def gradients(name):
    net = re.sub(r"weight_filler\s*{[^}]*}", "", find(name).read_text())
    net = re.sub(
        r"(convolution|inner_product)_param\s*{", r'\g<0> weight_filler {type: "msra"}', net
    )
    net = net.replace("use_global_stats: true", "")  # none are stored
    net = re.sub(r"batch_size: \d+", "batch_size: 2", net)
    inputs = {}
    if TRAINED[name]:
        scores, side = TRAINED[name]
        net += LOSS.format(scores)
        images = np.random.default_rng(0).standard_normal((2, 3, side, side))
        inputs = {"data": images, "label": [3, 700]}
    arrays = mini_run(net, inputs, "--phase", "TRAIN", "--backward")
    assert all(np.isfinite(array).all() for array in arrays.values())
    first = re.search(r'name: "([^"]+)"\s*type: "Convolution"', net)[1]
    gradient = arrays[first.replace("/", "_") + ".0.diff"]
    assert np.count_nonzero(gradient) > 0.9 * gradient.size
    return f"loss {arrays['loss']:.2f}, gradient of {first} {np.linalg.norm(gradient):.3g}"


def loads(name):
    tool("mini_check", "--model", find(name), "--shapes", "shapes.json")
    return f"{FORWARD[name]} {json.loads(Path('shapes.json').read_text())[FORWARD[name]]}"


if __name__ == "__main__":
    checks = {name: partial(gradients, name) for name in TRAINED}
    main(__doc__, {**checks, **{name: partial(loads, name) for name in FORWARD}})

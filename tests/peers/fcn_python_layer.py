"""FCN's public solver and nets train unedited, with a data layer of ours under the name they use.

python fcn_python_layer.py --bin build/bin --fcn CHECKOUT_OF_fcn.berkeleyvision.org/voc-fcn8s
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LAYER = """
import ast
import numpy as np
import minitrain as caffe

class SBDDSegDataLayer(caffe.Layer):
    "A bright box on a dark ground, in images of many sizes."

    def setup(self, bottom, top):
        self.random = np.random.default_rng(ast.literal_eval(self.param_str)["seed"])

    def reshape(self, bottom, top):
        height, width = self.random.integers(40, 90, 2)
        self.mask = np.zeros((height, width))
        self.mask[height // 4 : height // 2, width // 3 :] = 15
        self.mask[0] = 255
        top[0].reshape(1, 3, height, width)
        top[1].reshape(1, 1, height, width)

    def forward(self, bottom, top):
        top[0].data[...] = 100 * (self.mask == 15) - 50
        top[1].data[...] = self.mask

VOCSegDataLayer = SBDDSegDataLayer
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--fcn", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for name in ("solver", "train", "val"):
            shutil.copy(args.fcn / f"{name}.prototxt", work)
        Path(work, "voc_layers.py").write_text(LAYER)

        # The solver's rate is for weights that are trained already.
        changes = "max_iter=30 display=5 average_loss=5 base_lr=1e-7 momentum=0.9 test_iter=2"
        command = [args.bin.resolve() / "mini_train", "--solver=solver.prototxt", "--python-layers"]
        command += [f"--set={change}" for change in changes.split()]
        log = subprocess.run([*command, "--seed=1"], cwd=work, capture_output=True, text=True)
    losses = [float(x) for x in re.findall(r"Iteration \d+.*, loss = (\S+)", log.stderr)]
    if log.returncode != 0 or not losses[-1] < losses[0] / 2:
        sys.exit(log.stderr)
    print(
        f"FCN-8s trains on images of varying size: its loss goes from {losses[0]} to {losses[-1]}"
    )


if __name__ == "__main__":
    main()

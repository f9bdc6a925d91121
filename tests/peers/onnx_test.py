"""Compares what mini_export writes, run by ONNX Runtime and Caffe, with mini_run on the original.

python onnx_test.py --bin build/bin [--zoo DIR] [--caffe PYTHON] [--only WORD]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from layer_examples import layer_examples
from onnx_cases import CASES, Case
from onnx_weights import randomise

TOLERANCE = 1e-4  # absolute, on every element
NOT_EXPORTED = {"Accuracy", "Im2col", "Mix", "Silence"}  # besides losses, and layers with no bottom
NEED_ZEROS_AND_ONES = {"BatchReindex", "Embed", "Log", "LSTM", "Power", "RNN"}  # by their contracts
REFUSED = {  # examples with windows that lie outside the image
    "pooling_param { pool: MAX kernel_size: 2 stride: 3 }",
    "spp_param { pyramid_height: 3 }",
}
MODELS = Path(__file__).resolve().parents[2] / "models"
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
FORTUNES = Path(os.environ.get("FORTUNES", "/usr/share/games/fortunes"))

# A file, and the scores to compare. Probabilities over 1000 classes would pass whatever they were.
ZOO = {
    "ResNet-50": ("ResNet-50-deploy.prototxt", "fc1000"),
    "GoogLeNet": ("bvlc_googlenet/train_val.prototxt", "loss3/classifier"),
    "SqueezeNet": ("SqueezeNet_v1.1/train_val.prototxt", "pool10"),
    "MobileNet": ("mobilenet_v2_deploy.prototxt", "fc7"),
    "FCN": ("voc-fcn8s/deploy.prototxt", "score"),
    "ShuffleNet": ("shufflenet_v2_x0.5.prototxt", "fc"),
    "SE-ResNet": ("SE-ResNet-50.prototxt", "classifier"),
}

IN_CAFFE = """
import sys, caffe, numpy
net = caffe.Net("deploy.prototxt", caffe.TEST, weights="deploy.caffemodel")
for name, array in numpy.load("inputs.npz").items():
    net.blobs[name].reshape(*array.shape)
    net.blobs[name].data[...] = array
net.reshape()
net.forward()
numpy.savez("caffe.npz", *(net.blobs[name].data for name in sys.argv[1:]))
"""


class Trial:
    """One net, as net.prototxt and net.caffemodel in the working directory."""

    def __init__(self, options):
        self.options = options
        self.rng = np.random.default_rng(1)
        self.errors = {}  # the largest, by runtime
        self.note = ""

    def call(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, f"{command[0]} failed:\n{done.stderr[-2000:]}"
        return done.stderr

    def tool(self, name, *flags):
        return self.call(self.options.bin / name, *flags)

    def run(self, inputs, blobs=(), *flags, net="net", weights=True):
        """mini_run's arrays for these blobs."""
        flags = [*flags, "--model", f"{net}.prototxt", "--out", "arrays", "--device", "cpu"]
        flags += ["--weights", f"{net}.caffemodel"] if weights else []
        flags += ["--blobs", ",".join(blobs)] if blobs else []
        for name, array in inputs.items():
            np.save(f"{name}.npy", array)
            flags += ["--input", f"{name}={name}.npy"]
        self.tool("mini_run", *flags)
        return {name: np.load(f"arrays/{name.replace('/', '_')}.npy") for name in blobs}

    def make_weights(self, inputs, input_size=1.0, masks=()):
        # Anything but zeros would overflow in a deep net whose BatchNorm has no statistics yet.
        zeros = {name: np.full_like(array, name in masks) for name, array in inputs.items()}
        self.run(zeros, (), "--save-weights", "net.caffemodel", weights=False)
        randomise(Path("net.caffemodel"), self.rng, input_size)

    def export(self, *flags):
        """Returns the names of the outputs."""
        files = ["--model", "net.prototxt", "--weights", "net.caffemodel", *flags]
        self.tool("mini_export", *files, "--out", "net.onnx")
        self.tool("mini_export", *files, "--out", "deploy.prototxt")
        onnx.checker.check_model("net.onnx", full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession("net.onnx", settings)
        return [output.name for output in self.session.get_outputs()]

    def expect(self, runtime, expected, arrays):
        for (name, wanted), array in zip(expected.items(), arrays, strict=True):
            assert array.shape == wanted.shape, f"{runtime}: {name} has the shape {array.shape}"
            error = np.abs(array - wanted).max()
            assert error <= TOLERANCE, f"{runtime}: {name} is off by {error:.2g}"
            self.errors[runtime] = max(error, self.errors.get(runtime, 0))

    def compare(self, inputs, expected, in_caffe):
        self.expect("ONNX Runtime", expected, self.session.run(list(expected), inputs))
        self.expect("folded", expected, self.run(inputs, list(expected), net="deploy").values())
        self.expect("imported", expected, self.run_imported(inputs, list(expected)).values())
        if in_caffe and self.options.caffe:
            np.savez("inputs.npz", **inputs)
            self.call(self.options.caffe, "-c", IN_CAFFE, *expected)
            self.expect("Caffe", expected, np.load("caffe.npz").values())

    def run_imported(self, inputs, blobs):
        shapes = [f"--shape={name}={','.join(map(str, x.shape))}" for name, x in inputs.items()]
        shutil.rmtree("again", ignore_errors=True)
        self.tool("mini_import", "net.onnx", "--out", "again", *shapes)
        weights = ["--weights", "again/weights.safetensors"]
        weighted = Path(weights[1]).read_bytes().count(b"data_offsets") > 0
        return self.run(inputs, blobs, *weights * weighted, net="again/deploy", weights=False)

    def require_telling(self, scores):
        """Scores that are tiny, or that ignore the input, would agree by chance."""
        size, change = np.sqrt(np.mean(scores**2)), np.abs(scores[0] - scores[1]).max()
        self.note = f"scores of size {size:.2g}, which differ by {change:.2g} between two inputs"
        assert 0.1 < size < 30 and change > 100 * TOLERANCE, self.note


def small_net(case, trial):
    def draw(batch):
        return {
            name: np.float32(
                trial.rng.integers(case.integers_below[name], size=dims)
                if name in case.integers_below
                else trial.rng.standard_normal(dims)
            )
            for name, dims in case.shapes(batch).items()
        }

    Path("net.prototxt").write_text(case.prototxt(2))
    trial.make_weights(draw(2))
    outputs = trial.export()
    assert sorted(outputs) == sorted(path.stem for path in Path("arrays").iterdir()), outputs
    axes = [axis for blob in trial.session.get_inputs() for axis in blob.shape]
    assert ("batch" in axes) == case.free_batch, axes
    for batch in (2, 3) if case.free_batch else (2,):
        inputs = draw(batch)
        trial.compare(inputs, trial.run(inputs, outputs), case.in_caffe and batch == 2)


def registered_example(kind, options, shapes, tops, trial):
    def draw(dims):
        whole = kind in NEED_ZEROS_AND_ONES
        return np.float32(
            trial.rng.integers(2, size=dims) if whole else trial.rng.normal(size=dims)
        )

    inputs = {f"x{i}": draw(dims) for i, dims in enumerate(shapes)}
    if kind == "Upsample" and len(inputs) > 1:
        inputs["x1"] = np.float32(inputs["x1"] > 0)
    masks = [name for name, array in inputs.items() if kind == "Attention" and array.ndim == 2]
    for name in masks:
        inputs[name] = np.float32(inputs[name] > 0)
        inputs[name][:, 2] = 1
    names = [f"y{i}" for i in range(tops)]
    layer = f"{kind} {','.join(inputs)} {','.join(names)} {options}"
    case = Case([layer], {name: array.shape for name, array in inputs.items()})
    Path("net.prototxt").write_text(case.prototxt(None))
    trial.make_weights(inputs, masks=masks)
    if options in REFUSED:
        flags = ["--model", "net.prototxt", "--out", "net.onnx"]
        refusal = subprocess.run([trial.options.bin / "mini_export", *flags], capture_output=True)
        assert b"has no ONNX form" in refusal.stderr, refusal.stderr
        return
    assert trial.export() == names
    trial.compare(inputs, trial.run(inputs, names), False)


def softmax(scores, axis=1):
    powers = np.exp(scores - scores.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def example(name, data, score, trial):
    """Trains an example for a moment, and feeds the export what its test net's data layer gave."""
    if name == "lenet":
        for part in ("train", "test"):
            trial.tool(
                *("mini_data", "idx", "--out", f"data/fashion/{part}_lmdb"),
                *("--images", FASHION / "t10k-images-idx3-ubyte.gz"),
                *("--labels", FASHION / "t10k-labels-idx1-ubyte.gz"),
            )
    else:
        text = FORTUNES / "wisdom"
        trial.tool("mini_data", "text", "--tokenizer", "bytes", "--out", "data/characters", text)
    Path("net.prototxt").write_text((MODELS / name / "train_val.prototxt").read_text())
    Path("solver.prototxt").write_text(
        "net: 'net.prototxt' base_lr: 0.02 momentum: 0.9 lr_policy: 'fixed' max_iter: 50 "
        "random_seed: 1 snapshot_prefix: 'run'"
    )
    trial.tool("mini_train", "--solver", "solver.prototxt", "--device", "cpu")
    Path("run_iter_50.caffemodel").rename("net.caffemodel")
    arrays = trial.run({}, [data, score])
    trial.require_telling(arrays[score])
    expected = {"prob": softmax(arrays[score], -1), score: arrays[score]}
    assert trial.export() == ["prob"]
    trial.export("--outputs", f"{score},prob")
    trial.compare({data: arrays[data]}, expected, name == "lenet")
    if name == "lenet":
        trial.export("--outputs", "score,prob", "--raw-inputs")
        trial.compare({data: arrays[data][:7] * 256}, {k: v[:7] for k, v in expected.items()}, True)


def zoo_net(file, scores, trial):
    text = next(trial.options.zoo.glob(f"**/{file}")).read_text()
    Path("net.prototxt").write_text(re.sub(r"batch_size: \d+", "batch_size: 2", text))
    inputs = {}
    if "batch_size" in text:
        zipfile.ZipFile(trial.options.zoo / "data.zip").extractall()
    else:
        shape = [int(size) for size in re.findall(r"dim: (\d+)", text)[1:4]]
        image = trial.rng.standard_normal((2, *shape)) + trial.rng.standard_normal((2, 3, 1, 1))
        inputs = {"data": np.float32(image)}
    trial.make_weights(inputs, 1.5 if inputs else 200)
    arrays = trial.run(inputs, ["data", scores])
    trial.require_telling(arrays[scores])
    trial.export("--outputs", scores)
    assert "BatchNorm" not in Path("deploy.prototxt").read_text()
    trial.compare(
        inputs or {"data": arrays["data"]}, {scores: arrays[scores]}, "ShuffleChannel" not in text
    )


def any_size(layers, sizes, trial):
    """One export of a fully convolutional net, on images of other sizes."""
    source = 'layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [2, 1, 32, 32] } } }\n'
    Path("net.prototxt").write_text(source + layers)

    def draw(*sides):
        return {"data": np.float32(trial.rng.standard_normal((3, 1, *sides)))}

    trial.make_weights(draw(32, 32))
    trial.export("--outputs", "score")
    assert trial.session.get_inputs()[0].shape == ["batch", 1, "height", "width"]
    for sides in sizes:
        inputs = draw(*sides)
        trial.compare(inputs, trial.run(inputs, ["score"]), in_caffe=False)


def unet_layers():
    lines = (MODELS / "unet/train_val.prototxt").read_text().splitlines()
    return "\n".join(line for line in lines if line.startswith("layer") and '"label"' not in line)


FCN = """
layer { name: "a" type: "Pooling" bottom: "data" top: "a" pooling_param { kernel_size: 3 stride: 2 } }
layer { name: "b" type: "Pooling" bottom: "a" top: "b" pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
layer { name: "c" type: "Interp" bottom: "b" top: "c" interp_param { zoom_factor: 3 pad_end: -1 } }
layer { name: "d" type: "Deconvolution" bottom: "c" top: "d" convolution_param { num_output: 2 kernel_size: 16 stride: 2 } }
layer { name: "score" type: "Crop" bottom: "d" bottom: "data" top: "score" crop_param { offset: 1 } }
"""


def main():
    def path(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=path, required=True, help="the folder of the tools")
    parser.add_argument("--zoo", type=path, help="a folder with the public nets, and data.zip")
    parser.add_argument("--caffe", type=path, help="a Python that has Caffe 1.0's pycaffe")
    parser.add_argument("--only", default="", help="run the checks with this in their name")
    options = parser.parse_args()
    checks = {name: partial(small_net, case) for name, case in CASES.items()}
    for i, (kind, *rest) in enumerate(layer_examples()):
        if rest[1] and not kind.endswith("Loss") and kind not in NOT_EXPORTED:
            checks[f"example {i}, {kind}"] = partial(registered_example, kind, *rest)
    sides = [(32, 32), (37, 50), (64, 19), (30, 31)]
    checks["U-Net at any size"] = partial(any_size, unet_layers(), sides)
    checks["FCN at any size"] = partial(any_size, FCN, sides)
    checks["LeNet"] = partial(example, "lenet", "data", "score")
    checks["characters"] = partial(example, "characters", "ids", "logits")
    if options.zoo:
        checks |= {f"zoo {name}": partial(zoo_net, *net) for name, net in ZOO.items()}
    checks = {name: check for name, check in checks.items() if options.only in name}
    failed = 0
    for name, check in checks.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            trial = Trial(options)
            try:
                check(trial)
                errors = [f"{runtime} {error:.1e}" for runtime, error in trial.errors.items()]
                print(f"ok    {name:32}", *errors, trial.note, sep="  ", flush=True)
            except Exception as error:
                failed += 1
                print(f"FAIL  {name:32}  {error}", flush=True)
    print(f"{len(checks) - failed} of {len(checks)} agree to {TOLERANCE}")
    return 1 if failed or not checks else 0


if __name__ == "__main__":
    sys.exit(main())

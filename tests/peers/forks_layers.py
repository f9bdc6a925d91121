"""Each fork layer against PyTorch (values and gradients) and OpenCV 4's Caffe importer (values).

python forks_layers.py --bin build/bin, with a Python that has torch, cv2 or both
"""

import re
from functools import partial
from pathlib import Path

import numpy as np
from caffe_support import Skip, main, mini_run, peer, require_close

TOLERANCE = 1e-5
IMAGE = (2, 8, 7, 10)
RANDOM = 'filler { type: "gaussian" }'
CONV = f"kernel_size: 3 pad: 1 weight_{RANDOM} bias_{RANDOM}"


def resize(f, x, size):
    return f.interpolate(x, size, mode="bilinear", align_corners=True)


# The layer, its twin in PyTorch (given torch.nn.functional, the bottoms and the weights), and the
# bottoms' shapes if they are not one IMAGE.
CASES = {
    "ceil_mode": (
        'type: "Pooling" pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }',
        lambda f, x: f.max_pool2d(x, 3, 2),
    ),
    "scale_bias": (
        f'type: "BatchNorm" batch_norm_param {{ scale_bias: true scale_{RANDOM} bias_{RANDOM} }}',
        lambda f, x, *blobs: f.batch_norm(x, None, None, *blobs[3:], training=True),
    ),
    "ConvolutionDepthwise": (
        f'type: "ConvolutionDepthwise" convolution_param {{ num_output: 8 group: 8 {CONV} }}',
        lambda f, x, w, b: f.conv2d(x, w, b, padding=1, groups=8),
    ),
    "DepthwiseConvolution": (
        'type: "DepthwiseConvolution" '
        f"convolution_param {{ num_output: 16 group: 8 stride: 2 {CONV} }}",
        lambda f, x, w, b: f.conv2d(x, w, b, stride=2, padding=1, groups=8),
    ),
    "ReLU6": ('type: "ReLU6"', lambda f, x: f.relu6(x)),
    "Permute": (
        'type: "Permute" permute_param { order: 0 order: 2 order: 3 order: 1 }',
        lambda f, x: x.permute(0, 2, 3, 1),
    ),
    "ShuffleChannel": (
        'type: "ShuffleChannel" shuffle_channel_param { group: 2 }',
        lambda f, x: x.unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2),
    ),
    "Axpy": ('type: "Axpy"', lambda f, a, x, y: a * x + y, [(2, 8, 1, 1), IMAGE, IMAGE]),
    "Interp to a size": (
        'type: "Interp" interp_param { height: 4 width: 23 }',
        lambda f, x: resize(f, x, (4, 23)),
    ),
    "Interp by a factor": (
        'type: "Interp" interp_param { zoom_factor: 4 }',
        lambda f, x: resize(f, x, (25, 37)),
    ),
    "Interp of a crop": (
        'type: "Interp" interp_param { shrink_factor: 2 pad_beg: -1 pad_end: -2 }',
        lambda f, x: resize(f, x[..., 1:-2, 1:-2], (2, 4)),
    ),
    "Normalize pixels": (
        'type: "Normalize" '
        f"norm_param {{ across_spatial: false channel_shared: false scale_{RANDOM} }}",
        lambda f, x, scale: f.normalize(x) * scale.view(-1, 1, 1),
    ),
    "Normalize images": (
        f'type: "Normalize" norm_param {{ scale_{RANDOM} }}',
        lambda f, x, scale: f.normalize(x, dim=(1, 2, 3)) * scale,
    ),
}
NOT_IN_OPENCV = {
    "DepthwiseConvolution": "OpenCV has no such type",
    "Axpy": "OpenCV 4.5 scales the last bottom, and SENet the middle one",
    "Interp of a crop": "OpenCV has no shrink_factor or crop",
    "Normalize images": "OpenCV cannot read a blob with no axes",
}


def varint(data, at):
    value = shift = 0
    while data[at] & 128:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def fields(message, number):
    """The length-delimited fields with this number in a protobuf message."""
    at = 0
    while at < len(message):
        tag, at = varint(message, at)
        size, at = varint(message, at) if tag & 7 in (0, 2) else (4, at)
        if tag == number << 3 | 2:
            yield message[at : at + size]
        at += size if tag & 7 else 0


def saved_weights():
    """Flat arrays: NetParameter.layer is field 100, its blobs are 7, and their data is 5."""
    layer = list(fields(Path("it.caffemodel").read_bytes(), 100))[-1]
    return [np.frombuffer(next(fields(blob, 5)), np.float32) for blob in fields(layer, 7)]


def prepare(layer, shapes):
    """The net and its inputs. Its weights, after one batch, are left in it.caffemodel."""
    rng = np.random.default_rng(0)
    inputs = {f"x{i}": np.float32(4 * rng.standard_normal(s)) for i, s in enumerate(shapes)}
    net = "force_backward: true\n"
    for name, array in inputs.items():
        dims = " ".join(f"dim: {size}" for size in array.shape)
        net += f'input: "{name}" input_shape {{ {dims} }}\n'
    bottoms = " ".join(f'bottom: "{name}"' for name in inputs)
    net += f'layer {{ name: "y" {bottoms} top: "y" {layer} }}\n'
    arrays = mini_run(net, inputs, "--phase", "TRAIN", "--save-weights", "it.caffemodel")
    return net, inputs, arrays["y"].shape


def in_torch(layer, twin, shapes=(IMAGE,)):
    torch = peer("torch")
    net, inputs, top_shape = prepare(layer, shapes)
    dy = np.float32(np.random.default_rng(1).standard_normal(top_shape))
    np.save("dy.npy", dy)
    flags = ["--phase", "TRAIN", "--weights", "it.caffemodel", "--backward"]
    ours = mini_run(net, inputs, *flags, "--top-diff", "y=dy.npy")
    for k, blob in enumerate(saved_weights()):
        inputs[f"y.{k}"] = blob.reshape(ours.get(f"y.{k}.diff", blob).shape)
    leaves = {name: torch.tensor(np.float64(x), requires_grad=True) for name, x in inputs.items()}
    y = twin(torch.nn.functional, *leaves.values())
    y.backward(torch.tensor(np.float64(dy)))
    theirs = {f"{name}.diff": x.grad.numpy() for name, x in leaves.items() if x.grad is not None}
    theirs["y"] = y.detach().numpy()
    assert theirs.keys() == ours.keys(), f"{list(ours)} against {list(theirs)}"
    return f"{max(require_close(k, ours[k], theirs[k], TOLERANCE) for k in theirs):.1e}"


def in_opencv(name, layer, _, shapes=(IMAGE,)):
    cv2 = peer("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        raise Skip("this OpenCV has no Caffe importer")
    if name in NOT_IN_OPENCV:
        raise Skip(NOT_IN_OPENCV[name])
    net, inputs, _ = prepare(layer, shapes)
    ours = mini_run(net, inputs, "--weights", "it.caffemodel")["y"]
    # OpenCV's parser crashes on the fillers of a BatchNorm.
    Path("cv.prototxt").write_text(re.sub(r"\w+_filler {[^}]*}", "", net))
    imported = cv2.dnn.readNetFromCaffe("cv.prototxt", "it.caffemodel")
    for blob, array in inputs.items():
        imported.setInput(array, blob)
    return f"{require_close('y', ours, imported.forward(), TOLERANCE):.1e}"


if __name__ == "__main__":
    checks = {f"PyTorch {name}": partial(in_torch, *case) for name, case in CASES.items()}
    checks.update({f"OpenCV {name}": partial(in_opencv, name, *c) for name, c in CASES.items()})
    main(__doc__, checks)

#!/usr/bin/env python3
"""Writes the nets in benchmarks/, residual*/ and unet/, which are too long to write by hand."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from minitrain import NetSpec, layers

HERE = Path(__file__).resolve().parent
NOTE = "# Written by models/generate.py.\n"


class Net:
    """The pieces that these nets are made of. Each method returns the name of its top."""

    def __init__(self, name: str) -> None:
        self.spec = NetSpec(name)

    def add(self, name: str, kind: str, bottoms: list[str], top: str = "", **options: Any) -> str:
        self.spec[name] = getattr(layers, kind)(*bottoms, top=top or name, **options)
        return top or name

    def data(self, name: str, kind: str, **options: Any) -> None:
        self.spec[name], _ = getattr(layers, kind)(top=["data", "label"], **options)

    def in_place(self, x: str, suffix: str, kind: str, **options: Any) -> str:
        return self.add(f"{x}/{suffix}", kind, [x], x, **options)

    def relu(self, x: str) -> str:
        return self.in_place(x, "relu", "ReLU")

    def relu6(self, x: str) -> str:
        return self.in_place(x, "relu6", "ReLU6")

    def swish(self, x: str) -> str:
        return self.in_place(x, "swish", "Swish")

    def dropout(self, x: str, ratio: float) -> str:
        return self.in_place(x, "drop", "Dropout", dropout_ratio=ratio)

    def conv(self, name: str, x: str, outputs: int, kernel: int, **options: Any) -> str:
        options |= {"num_output": outputs, "kernel_size": kernel, "weight_filler": {"type": "msra"}}
        return self.add(name, "Convolution", [x], **options)

    def bare(
        self, name: str, x: str, outputs: int, kernel: int, stride: int = 1, **more: int
    ) -> str:
        """A padded convolution with no bias."""
        pad = kernel // 2
        return self.conv(name, x, outputs, kernel, stride=stride, pad=pad, bias_term=False, **more)

    def norm(self, x: str, top: str = "") -> str:
        """BatchNorm and Scale, in place unless a top is given."""
        top = top or x
        self.add(f"{top}/norm", "BatchNorm", [x], top, moving_average_fraction=0.9)
        return self.in_place(top, "scale", "Scale", bias_term=True)

    def normed(self, name: str, x: str, outputs: int, kernel: int, stride: int = 1) -> str:
        return self.norm(self.bare(name, x, outputs, kernel, stride))

    def depthwise(self, name: str, x: str, channels: int, kernel: int, stride: int) -> str:
        return self.norm(self.bare(name, x, channels, kernel, stride, group=channels))

    def excited(self, name: str, x: str, channels: int, squeezed: int) -> str:
        """Squeeze and excitation: multiplies each channel of each image by a learned gate."""
        y = self.swish(self.conv(f"{name}/squeeze", self.mean(x, f"{name}/mean"), squeezed, 1))
        y = self.in_place(self.conv(f"{name}/excite", y, channels, 1), "sigmoid", "Sigmoid")
        gate = self.add(f"{name}/gate", "Flatten", [y])
        return self.add(name, "Scale", [x, gate], axis=0)

    def pool(self, name: str, x: str, **options: Any) -> str:
        return self.add(name, "Pooling", [x], **(options or {"kernel_size": 3, "stride": 2}))

    def mean(self, x: str, name: str = "mean") -> str:
        return self.pool(name, x, pool="AVE", global_pooling=True)

    def lrn(self, name: str, x: str) -> str:
        return self.add(name, "LRN", [x], local_size=5, alpha=0.0001, beta=0.75)

    def dense(self, name: str, x: str, outputs: int) -> str:
        return self.add(
            name, "InnerProduct", [x], num_output=outputs, weight_filler={"type": "xavier"}
        )

    def write(self, folder: Path, solver: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "train_val.prototxt").write_text(f"{NOTE}{self.spec}")
        (folder / "solver.prototxt").write_text(f'{NOTE}net: "train_val.prototxt"\n{solver}')


Builder = Callable[[Net, str], str]

HALVE = {"kernel_size": 2, "stride": 2}


def lenet(net: Net, x: str) -> str:
    x = net.pool("pool1", net.conv("conv1", x, 20, 5), **HALVE)
    x = net.pool("pool2", net.conv("conv2", x, 50, 5), **HALVE)
    return net.dense("score", net.relu(net.dense("hidden", x, 500)), 10)


def classifier(net: Net, x: str) -> str:
    for name in ("fc6", "fc7"):
        x = net.dropout(net.relu(net.dense(name, x, 4096)), 0.5)
    return net.dense("score", x, 1000)


def alexnet(net: Net, x: str) -> str:
    x = net.pool("pool1", net.lrn("norm1", net.relu(net.conv("conv1", x, 96, 11, stride=4))))
    x = net.pool("pool2", net.lrn("norm2", net.relu(net.conv("conv2", x, 256, 5, pad=2, group=2))))
    for name, outputs, group in (("conv3", 384, 1), ("conv4", 384, 2), ("conv5", 256, 2)):
        x = net.relu(net.conv(name, x, outputs, 3, pad=1, group=group))
    return classifier(net, net.pool("pool5", x))


def vgg16(net: Net, x: str) -> str:
    for stage, (outputs, depth) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        for i in range(1, depth + 1):
            x = net.relu(net.conv(f"conv{stage}_{i}", x, outputs, 3, pad=1))
        x = net.pool(f"pool{stage}", x, **HALVE)
    return classifier(net, x)


# The outputs of: 1x1; 3x3's reduction, 3x3; 5x5's reduction, 5x5; the pooling's projection.
INCEPTIONS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def googlenet(net: Net, x: str) -> str:
    def conv(name: str, bottom: str, outputs: int, kernel: int = 1, stride: int = 1) -> str:
        return net.relu(net.conv(name, bottom, outputs, kernel, stride=stride, pad=kernel // 2))

    x = net.lrn("norm1", net.pool("pool1", conv("conv1", x, 64, 7, 2)))
    x = net.pool("pool2", net.lrn("norm2", conv("conv2", conv("reduce2", x, 64), 192, 3)))
    for name, (c1, r3, c3, r5, c5, projected) in INCEPTIONS.items():
        branches = [
            conv(f"{name}/1x1", x, c1),
            conv(f"{name}/3x3", conv(f"{name}/reduce3", x, r3), c3, 3),
            conv(f"{name}/5x5", conv(f"{name}/reduce5", x, r5), c5, 5),
            conv(f"{name}/proj", net.pool(f"{name}/pool", x, kernel_size=3, pad=1), projected),
        ]
        x = net.add(name, "Concat", branches)
        if name in ("3b", "4e"):
            x = net.pool(f"pool{name[0]}", x)
    return net.dense("score", net.dropout(net.mean(x), 0.4), 1000)


def resnet50(net: Net, x: str) -> str:
    """As torchvision builds it: the stride is on the 3x3, and pooling rounds down."""
    x = net.relu(net.normed("conv1", x, 64, 7, 2))
    x = net.pool("pool1", x, kernel_size=3, stride=2, pad=1, round_mode="FLOOR")
    for stage, (width, blocks) in enumerate(((64, 3), (128, 4), (256, 6), (512, 3)), 2):
        for block in range(blocks):
            name = f"res{stage}{'abcdef'[block]}"
            stride = 2 if block == 0 and stage > 2 else 1
            y = net.relu(net.normed(f"{name}/a", x, width, 1))
            y = net.relu(net.normed(f"{name}/b", y, width, 3, stride))
            y = net.normed(f"{name}/c", y, 4 * width, 1)
            if block == 0:
                x = net.normed(f"{name}/skip", x, 4 * width, 1, stride)
            x = net.relu(net.add(name, "Eltwise", [x, y]))
    return net.dense("score", net.mean(x), 1000)


class Stage(NamedTuple):
    """A run of inverted residual blocks. Only the first has the stride."""

    expansion: int
    kernel: int
    stride: int
    outputs: int
    blocks: int


def inverted_residuals(net: Net, x: str, stages: list[Stage], *, excite: bool) -> str:
    """Takes 32 channels. Blocks with squeeze and excitation use Swish, and others ReLU6."""
    activate = net.swish if excite else net.relu6
    inputs = 32
    for number, stage in enumerate(stages, 1):
        for block in range(stage.blocks):
            name = f"block{number}{'abcd'[block]}"
            stride = stage.stride if block == 0 else 1
            wide = stage.expansion * inputs
            y = x if wide == inputs else activate(net.normed(f"{name}/expand", x, wide, 1))
            y = activate(net.depthwise(f"{name}/depthwise", y, wide, stage.kernel, stride))
            if excite:
                y = net.excited(f"{name}/se", y, wide, inputs // 4)
            y = net.normed(f"{name}/project", y, stage.outputs, 1)
            keeps_shape = stride == 1 and inputs == stage.outputs
            x = net.add(name, "Eltwise", [x, y]) if keeps_shape else y
            inputs = stage.outputs
    return x


def mobilenet_v2(net: Net, x: str) -> str:
    stages = [
        Stage(1, 3, 1, 16, 1),
        Stage(6, 3, 2, 24, 2),
        Stage(6, 3, 2, 32, 3),
        Stage(6, 3, 2, 64, 4),
        Stage(6, 3, 1, 96, 3),
        Stage(6, 3, 2, 160, 3),
        Stage(6, 3, 1, 320, 1),
    ]
    x = inverted_residuals(net, net.relu6(net.normed("stem", x, 32, 3, 2)), stages, excite=False)
    x = net.relu6(net.normed("head", x, 1280, 1))
    return net.dense("score", net.dropout(net.mean(x), 0.2), 1000)


def efficientnet_b0(net: Net, x: str) -> str:
    """As torchvision builds it, but without stochastic depth."""
    stages = [
        Stage(1, 3, 1, 16, 1),
        Stage(6, 3, 2, 24, 2),
        Stage(6, 5, 2, 40, 2),
        Stage(6, 3, 2, 80, 3),
        Stage(6, 5, 1, 112, 3),
        Stage(6, 5, 2, 192, 4),
        Stage(6, 3, 1, 320, 1),
    ]
    x = inverted_residuals(net, net.swish(net.normed("stem", x, 32, 3, 2)), stages, excite=True)
    x = net.swish(net.normed("head", x, 1280, 1))
    return net.dense("score", net.dropout(net.mean(x), 0.2), 1000)


def densenet121(net: Net, x: str) -> str:
    """As torchvision builds it: each Concat joins all the pieces of its block afresh."""

    def activated(name: str, pieces: list[str]) -> str:
        joined = net.add(f"{name}/concat", "Concat", pieces) if len(pieces) > 1 else pieces[0]
        return net.relu(net.norm(joined, f"{name}/in"))

    channels, growth = 64, 32
    x = net.relu(net.normed("conv1", x, channels, 7, 2))
    pieces = [net.pool("pool1", x, kernel_size=3, stride=2, pad=1, round_mode="FLOOR")]
    for block, depth in enumerate((6, 12, 24, 16), 1):
        for i in range(1, depth + 1):
            name = f"dense{block}_{i}"
            y = net.relu(net.normed(f"{name}/1x1", activated(name, pieces), 4 * growth, 1))
            pieces.append(net.bare(f"{name}/3x3", y, growth, 3))
        if block < 4:
            name = f"transition{block}"
            channels = (channels + depth * growth) // 2
            y = net.bare(f"{name}/1x1", activated(name, pieces), channels, 1)
            pieces = [net.pool(f"{name}/pool", y, pool="AVE", round_mode="FLOOR", **HALVE)]
    return net.dense("score", net.mean(activated("head", pieces)), 1000)


def residual(net: Net, x: str) -> str:
    x = net.relu(net.normed("stem", x, 32, 3))
    for i, (width, stride) in enumerate(((32, 1), (64, 2), (64, 1), (128, 2), (128, 1)), 1):
        y = net.relu(net.normed(f"res{i}/a", x, width, 3, stride))
        y = net.normed(f"res{i}/b", y, width, 3)
        if stride > 1:
            x = net.normed(f"res{i}/skip", x, width, 1, stride)
        x = net.relu(net.add(f"res{i}", "Eltwise", [x, y]))
    return x


def residual_bottleneck(net: Net, x: str) -> str:
    """The first stage widens to 128 x 128 x 26 x 26 elements.

    That is over 2^23, from where the plan takes BatchNorm's moments from the narrow input.
    """
    x = net.relu(net.normed("stem", x, 32, 3))
    for i, (width, stride) in enumerate(((32, 1), (32, 1), (48, 2), (48, 1), (96, 2)), 1):
        y = net.relu(net.normed(f"res{i}/a", x, width, 1))
        y = net.relu(net.normed(f"res{i}/b", y, width, 3, stride))
        y = net.normed(f"res{i}/c", y, 4 * width, 1)
        if i == 1 or stride > 1:
            x = net.normed(f"res{i}/skip", x, 4 * width, 1, stride)
        x = net.relu(net.add(f"res{i}", "Eltwise", [x, y]))
    return x


def residual_se(net: Net, x: str) -> str:
    """EfficientNet's blocks, each with Swish, a depthwise 3x3, and squeeze and excitation."""
    stages = [Stage(2, 3, 1, 32, 1), Stage(4, 3, 2, 64, 2), Stage(4, 3, 2, 128, 2)]
    x = inverted_residuals(net, net.swish(net.normed("stem", x, 32, 3)), stages, excite=True)
    return net.swish(net.normed("head", x, 512, 1))


def unet(net: Net, x: str, widths: tuple[int, ...]) -> str:
    """Interp takes its size from the skip, so the net fits images of any height and width."""

    def pair(name: str, x: str, outputs: int) -> str:
        for part in "ab":
            x = net.relu(net.normed(f"{name}/{part}", x, outputs, 3))
        return x

    skips: list[str] = []
    for level, width in enumerate(widths, 1):
        x = pair(f"down{level}", net.pool(f"pool{level}", x, **HALVE) if skips else x, width)
        skips.append(x)
    for level in range(len(widths) - 1, 0, -1):
        skip = skips[level - 1]
        grown = net.add(f"up{level}/grow", "Interp", [x, skip])
        x = pair(
            f"up{level}", net.add(f"up{level}/join", "Concat", [skip, grown]), widths[level - 1]
        )
    return net.conv("score", x, 11, 1)


def large_unet(net: Net, x: str) -> str:
    return unet(net, x, (32, 64, 128, 256))


BENCHMARKS: dict[str, tuple[Builder, list[int]]] = {
    "lenet": (lenet, [64, 1, 28, 28]),
    "alexnet": (alexnet, [256, 3, 227, 227]),
    "googlenet": (googlenet, [128, 3, 224, 224]),
    "vgg16": (vgg16, [64, 3, 224, 224]),
    "resnet50": (resnet50, [256, 3, 224, 224]),
    "efficientnet_b0": (efficientnet_b0, [256, 3, 224, 224]),
    "mobilenet_v2": (mobilenet_v2, [256, 3, 224, 224]),
    "densenet121": (densenet121, [128, 3, 224, 224]),
    "unet": (large_unet, [16, 3, 512, 512]),
}

RESIDUALS: dict[str, tuple[Builder, str]] = {
    "residual": (residual, "Residual"),
    "residual_bottleneck": (residual_bottleneck, "ResidualBottleneck"),
    "residual_se": (residual_se, "ResidualSE"),
}

BENCHMARK_SOLVER = """base_lr: 0.0001
lr_policy: "fixed"
momentum: 0.9
weight_decay: 0.0005
max_iter: 100
display: 20
snapshot_after_train: false
"""

RESIDUAL_SOLVER = """type: "Nesterov"
base_lr: 0.1
lr_policy: "poly"
power: 1
momentum: 0.9
weight_decay: 0.0005
max_iter: 10000
display: 1000
test_interval: 2000
test_iter: 100
snapshot_prefix: "snapshots/{name}"
random_seed: 1
"""


UNET_SOLVER = """type: "AdamW"
base_lr: 0.005
lr_policy: "cosine"
warmup_epochs: 0.5
weight_decay: 0.01
max_epochs: 8
display: 100
test_epochs: 2
test_whole_set: true
test_initialization: false
keep_best: "mean_iou"
snapshot_prefix: "snapshots/unet"
random_seed: 1
"""


def write_benchmark(name: str, build: Builder, shape: list[int]) -> None:
    net = Net(name)
    labels = [shape[0], *shape[2:]] if build is large_unet else shape[:1]
    shapes = [{"dim": shape}, {"dim": labels}]
    net.data("data", "DummyData", shape=shapes, data_filler=[{"type": "gaussian"}, {"value": 1}])
    net.add("loss", "SoftmaxWithLoss", [build(net, "data"), "label"])
    net.write(HERE / "benchmarks" / name, BENCHMARK_SOLVER)


def write_residual(name: str, build: Builder, title: str) -> None:
    net = Net(title)
    for phase, batch in (("train", 128), ("test", 100)):
        transform = {"mean_value": 73, "scale": 0.011, "crop_size": 26, "mirror": phase == "train"}
        net.data(
            phase,
            "Data",
            include={"phase": phase.upper()},
            source=f"data/fashion/{phase}_lmdb",
            batch_size=batch,
            backend="LMDB",
            transform_param=transform,
        )
    score = net.dense("score", net.mean(build(net, "data")), 10)
    net.add("loss", "SoftmaxWithLoss", [score, "label"])
    net.add("accuracy", "Accuracy", [score, "label"], include={"phase": "TEST"})
    solver = RESIDUAL_SOLVER.format(name=name)
    if build is not residual:  # these overflow in a test before BatchNorm has any statistics
        solver += "test_initialization: false\n"
    net.write(HERE / name, solver)


def write_unet() -> None:
    net = Net("UNet")
    for phase, part, more in (("train", "train", {"shuffle": True}), ("test", "val", {})):
        net.data(
            phase,
            "Data",
            include={"phase": phase.upper()},
            source=f"data/scenes/{part}_lmdb",
            label_source=f"data/scenes/{part}_labels_lmdb",
            batch_size=16,
            transform_param={"mean_value": 50, "std_value": 70},
            **more,
        )
    score = unet(net, "data", (8, 16, 32, 64))
    net.add("loss", "SoftmaxWithLoss", [score, "label"])
    net.add("dice", "DiceLoss", [score, "label"])
    net.write(HERE / "unet", UNET_SOLVER)


if __name__ == "__main__":
    write_unet()
    for benchmark, (builder, dims) in BENCHMARKS.items():
        write_benchmark(benchmark, builder, dims)
    for example, (builder, net_name) in RESIDUALS.items():
        write_residual(example, builder, net_name)

#!/usr/bin/env python3
"""Writes the nets whose layers are named like their publishers' tensors, and their relatives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from minitrain import NetSpec, layers

HERE = Path(__file__).resolve().parent
NOTE = "# Written by models/generate_published.py.\n"
SMALL = {"type": "gaussian", "std": 0.02}
NO_DECAY = {"decay_mult": 0}
BY_LOSS = '; keep_best: "loss"'


class Net:
    """Each method returns the name of its top. A deploy net leaves out what only training reads."""

    def __init__(self, name: str, *, trains: bool) -> None:
        self.spec = NetSpec(name)
        self.trains = trains

    def add(self, name: str, kind: str, *bottoms: str, top: str = "", **options: Any) -> str:
        self.spec[name] = getattr(layers, kind)(*bottoms, top=top or name, **options)
        return top or name

    def learning(self, **options: Any) -> dict[str, Any]:
        return options if self.trains else {}

    def dense(self, name: str, x: str, outputs: int, **options: Any) -> str:
        options = self.learning(weight_filler=SMALL, param=[{}, NO_DECAY]) | {"axis": -1} | options
        return self.add(name, "InnerProduct", x, num_output=outputs, **options)

    def norm(self, name: str, x: str, **options: Any) -> str:
        return self.add(name, "LayerNorm", x, **options, **self.learning(param=[NO_DECAY] * 2))

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{NOTE}{self.spec}")


@dataclass
class Gpt:
    words: int = 50257
    width: int = 768
    heads: int = 12
    depth: int = 12
    positions: int | None = 1024  # without a table, they are rotary
    spread: float = 0.02  # of the first weights

    def __call__(self, net: Net) -> str:
        start = net.learning(weight_filler={"type": "gaussian", "std": self.spread})
        table = {"num_output": self.width, "bias_term": False, **start}
        x = net.add("wte", "Embed", "ids", input_dim=self.words, param={"name": "words"}, **table)
        if self.positions:
            places = net.add(
                "wpe", "Embed", "ids", input_dim=self.positions, positions=True, **table
            )
            x = net.add("embedded", "Eltwise", x, places)
        rotary: dict[str, Any] = {} if self.positions else {"rotary_base": 1000}

        def dense(name: str, x: str, outputs: int) -> str:
            return net.dense(name, x, outputs, transpose=True, **start)

        for block in (f"h.{i}" for i in range(self.depth)):
            y = dense(f"{block}.attn.c_attn", net.norm(f"{block}.ln_1", x), 3 * self.width)
            y = net.add(f"{block}.attn", "Attention", y, heads=self.heads, causal=True, **rotary)
            x = net.add(
                f"{block}.mixed", "Eltwise", x, dense(f"{block}.attn.c_proj", y, self.width)
            )
            y = dense(f"{block}.mlp.c_fc", net.norm(f"{block}.ln_2", x), 4 * self.width)
            y = net.add(f"{block}.mlp.act", "GELU", y, tanh=True)
            x = net.add(block, "Eltwise", x, dense(f"{block}.mlp.c_proj", y, self.width))
        tied = {"bias_term": False, "param": {"name": "words"}, **start}
        return net.dense("lm_head", net.norm("ln_f", x), self.words, top="logits", **tied)


def vit(net: Net) -> str:
    """ViT-B/16. Only the class token goes on to the last norm."""
    width, stem = 768, "vit.embeddings"
    patch: dict[str, Any] = {"num_output": width, "kernel_size": 16, "stride": 16}
    patch |= net.learning(weight_filler=SMALL, param=[{}, NO_DECAY])
    x = net.add(f"{stem}.patch_embeddings.projection", "Convolution", "data", **patch)
    x = net.add("patches", "Permute", net.add("flat", "Flatten", x, axis=2), order=[0, 2, 1])
    learnt = net.learning(filler=SMALL, param=NO_DECAY)
    first = net.add(f"{stem}.cls_token", "Parameter", x, shape={"dim": [1, width]}, **learnt)
    x = net.add("tokens", "Concat", first, x)
    x = net.add(f"{stem}.position_embeddings", "Bias", x, num_axes=2, **learnt)
    for block in (f"vit.encoder.layer.{i}" for i in range(12)):
        y = net.norm(f"{block}.layernorm_before", x, eps=1e-12)
        qkv = [
            net.dense(f"{block}.attention.attention.{part}", y, width)
            for part in ("query", "key", "value")
        ]
        y = net.add(f"{block}.attention", "Attention", *qkv, heads=12)
        y = net.dense(f"{block}.attention.output.dense", y, width)
        x = net.add(f"{block}.mixed", "Eltwise", x, y)
        y = net.norm(f"{block}.layernorm_after", x, eps=1e-12)
        y = net.add(f"{block}.act", "GELU", net.dense(f"{block}.intermediate.dense", y, 4 * width))
        x = net.add(block, "Eltwise", x, net.dense(f"{block}.output.dense", y, width))
    net.spec["class"], _ = layers.Slice(x, top=["class", "rest"], slice_point=1)
    net.spec["unused"] = layers.Silence("rest", ntop=0)
    x = net.norm("vit.layernorm", "class", eps=1e-12)
    return net.dense("classifier", x, 1000, axis=1, top="logits")


def resnet(net: Net, depths: tuple[int, ...], *, bottleneck: bool) -> str:
    """As timm and torchvision name it."""

    def normed(names: tuple[str, str], x: str, outputs: int, kernel: int, stride: int = 1) -> str:
        shape: dict[str, Any] = {
            "num_output": outputs,
            "kernel_size": kernel,
            "stride": stride,
            "pad": kernel // 2,
        }
        start = net.learning(weight_filler={"type": "msra"})
        x = net.add(names[0], "Convolution", x, bias_term=False, **shape, **start)
        gathers = net.learning(moving_average_fraction=0.9, param=[{}, {}, {}, NO_DECAY, NO_DECAY])
        return net.add(names[1], "BatchNorm", x, top=x, scale_bias=True, **gathers)

    def relu(x: str) -> str:
        return net.add(f"{x}.relu", "ReLU", x, top=x)

    x = relu(normed(("conv1", "bn1"), "data", 64, 7, 2))
    x = net.add("maxpool", "Pooling", x, kernel_size=3, stride=2, pad=1, round_mode="FLOOR")
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for number in range(depth):
            block, stride = f"layer{stage + 1}.{number}", 2 if number == 0 and stage > 0 else 1
            steps = [(width, 3, stride), (width, 3, 1)]
            if bottleneck:
                steps = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            y = x
            for i, step in enumerate(steps, 1):
                y = normed((f"{block}.conv{i}", f"{block}.bn{i}"), relu(y) if i > 1 else y, *step)
            if number == 0 and (bottleneck or stage > 0):
                names = (f"{block}.downsample.0", f"{block}.downsample.1")
                x = normed(names, x, steps[-1][0], 1, stride)
            x = relu(net.add(block, "Eltwise", x, y))
    x = net.add("mean", "Pooling", x, pool="AVE", global_pooling=True)
    return net.dense("fc", x, 1000, axis=1, top="logits")


Builder = Callable[[Net], str]


def write_solver(folder: Path, rate: float, decay: float, rest: str) -> None:
    lines = ['net: "train_val.prototxt"', 'type: "AdamW"', f"base_lr: {rate:f}".rstrip("0")]
    lines += [f"weight_decay: {decay}", *rest.split("; ")]
    (folder / "solver.prototxt").write_text(NOTE + "".join(f"{line}\n" for line in lines))


def schedule(name: str, length: int, tests: int) -> str:
    return (
        f'lr_policy: "cosine"; warmup_iter: {length // 20}; clip_gradients: 1; max_iter: {length}; '
        f"display: {length // 20}; test_interval: {length // tests}; test_whole_set: true; "
        f'test_initialization: false; snapshot_prefix: "snapshots/{name}"; '
        "snapshot_format: SAFETENSORS; random_seed: 1"
    )


def write_deploy(name: str, build: Builder, blob: str, shape: list[int]) -> None:
    net = Net(name, trains=False)
    net.add(blob, "Input", shape={"dim": shape})
    build(net)
    net.save(HERE / name / "deploy.prototxt")


def write_language_model(name: str, build: Builder, data: str, batch: int, window: int) -> None:
    net = Net(name, trains=True)
    for phase in ("train", "test"):
        net.spec[phase], _ = layers.TokenData(
            top=["ids", "next"],
            include={"phase": phase.upper()},
            source=f"data/{data}/{phase}.tokens",
            batch_size=batch,
            window=window,
        )
    net.add("loss", "SoftmaxWithLoss", build(net), "next", axis=2)
    net.save(HERE / name / "train_val.prototxt")


def write_classifier(name: str, build: Builder, rate: float, **normalised: Any) -> None:
    write_deploy(name, build, "data", [1, 3, 224, 224])
    net = Net(name, trains=True)
    varied = {"mirror": True, "random_resized_crop": {"min_area": 0.5}}
    for phase, part in (("train", "train"), ("test", "val")):
        transform = {"crop_size": 224, "rgb": True, **normalised}
        net.spec[phase], _ = layers.Data(
            top=["data", "label"],
            include={"phase": phase.upper()},
            source=f"data/photos/{part}_lmdb",
            batch_size=32,
            shuffle=phase == "train",
            transform_param=transform | (varied if phase == "train" else {}),
        )
    net.add("loss", "SoftmaxWithLoss", build(net), "label")
    net.add("accuracy", "Accuracy", "logits", "label", include={"phase": "TEST"})
    net.save(HERE / name / "train_val.prototxt")
    write_solver(HERE / name, rate, 0.01, schedule(name, 500, 5) + '; keep_best: "accuracy"')


def write_benchmark(name: str, build: Builder, inputs: dict[str, list[int]], classes: int) -> None:
    net = Net(name, trains=True)
    integers = {"type": "integers", "max": classes - 1}
    net.spec["random"], _ = layers.DummyData(
        top=list(inputs),
        shape=[{"dim": shape} for shape in inputs.values()],
        data_filler=[integers if "ids" in inputs else {"type": "gaussian"}, integers],
    )
    net.add("loss", "SoftmaxWithLoss", build(net), "label", axis=-1)
    net.save(HERE / "benchmarks" / name / "train_val.prototxt")
    rest = 'lr_policy: "fixed"; max_iter: 100; display: 20; snapshot_after_train: false'
    write_solver(HERE / "benchmarks" / name, 1e-4, 0.01, rest)


if __name__ == "__main__":
    write_deploy("gpt2", Gpt(), "ids", [1, 64])
    write_language_model("gpt2", Gpt(), "text", 4, 256)
    write_solver(HERE / "gpt2", 5e-5, 0.01, schedule("gpt2", 500, 5) + BY_LOSS)
    write_benchmark("gpt2", Gpt(), {"ids": [32, 1024], "label": [32, 1024]}, 50257)

    write_language_model("characters", Gpt(256, 128, 4, 3, None, 0.04), "characters", 16, 64)
    write_solver(
        HERE / "characters",
        0.004,
        0.1,
        schedule("characters", 2000, 4) + BY_LOSS + "; momentum2: 0.99",
    )

    write_classifier("vit", vit, 5e-5, mean_value=127.5, std_value=127.5)
    write_benchmark("vit", vit, {"data": [128, 3, 224, 224], "label": [128]}, 1000)

    imagenet = {"mean_value": [123.675, 116.28, 103.53], "std_value": [58.395, 57.12, 57.375]}
    resnet18 = partial(resnet, depths=(2, 2, 2, 2), bottleneck=False)
    resnet50 = partial(resnet, depths=(3, 4, 6, 3), bottleneck=True)
    write_classifier("resnet18", resnet18, 5e-4, **imagenet)
    write_classifier("resnet50", resnet50, 3e-4, **imagenet)

#!/usr/bin/env python3
"""usage: torch_peer.py PROTOTXT bf16|tf32 REPEATS

Times a net in PyTorch, for benchmark.py. With 0 repeats it only compiles. The prototxt must have
the form of those in models/benchmarks: one layer a line, from DummyData to SoftmaxWithLoss.
"""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

Fields = dict[str, list[str]]


def read_layers(path: Path) -> list[Fields]:
    """Relies on the form that models/generate.py writes: one layer a line."""
    layers = []
    for line in path.read_text().splitlines():
        fields: Fields = {}
        for key, value in re.findall(r'(\w+): (\[[^\]]*\]|"[^"]*"|\S+)', line):
            fields.setdefault(key, []).append(value.strip('"'))
        if line.startswith("layer"):
            layers.append(fields)
    return layers


def fast_size(words: int) -> int:
    """PyTorch's users pad their vocabulary by hand."""
    return words + -words % 64


class Table(nn.Module):  # type: ignore[misc]
    """Weights that a function combines with the input."""

    def __init__(self, shape: Sequence[int], use: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.weight, self.use = nn.Parameter(0.02 * torch.randn(*shape)), use

    def forward(self, x: Tensor) -> Tensor:
        return self.use(x, self.weight)


def module_for(layer: Fields, x: Tensor) -> nn.Module:
    def number(key: str, default: int = 0) -> int:
        return int(layer[key][0]) if key in layer else default

    window = (number("kernel_size"), number("stride", 1), number("pad"))
    outputs = number("num_output")
    match layer["type"][0]:
        case "Convolution":
            biased = layer.get("bias_term") != ["false"]
            return nn.Conv2d(x.shape[1], outputs, *window, groups=number("group", 1), bias=biased)
        case "InnerProduct" if len(layer["name"]) > 1:  # Peer ties it to the embedding
            return Table([fast_size(outputs), x.shape[-1]], nn.functional.linear)
        case "InnerProduct" if layer.get("axis") == ["-1"]:
            return nn.Linear(x.shape[-1], outputs)
        case "InnerProduct":
            return nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), outputs))
        case "Pooling" if "global_pooling" in layer:
            return nn.AdaptiveAvgPool2d(1)
        case "Pooling":
            pool = nn.AvgPool2d if layer.get("pool") == ["AVE"] else nn.MaxPool2d
            return pool(*window, ceil_mode=layer.get("round_mode") != ["FLOOR"])
        case "BatchNorm":
            return nn.BatchNorm2d(x.shape[1])
        case "ReLU":
            return nn.ReLU(inplace=True)
        case "ReLU6":
            return nn.ReLU6(inplace=True)
        case "Swish":
            return nn.SiLU(inplace=True)
        case "Sigmoid":
            return nn.Sigmoid()
        case "Flatten":
            return nn.Flatten(number("axis", 1))
        case "Embed" if "positions" in layer:
            return Table([x.shape[1], outputs], lambda _, places: places)
        case "Embed":
            return Table([fast_size(number("input_dim")), outputs], nn.functional.embedding)
        case "Parameter":
            return Table(json.loads(layer["dim"][0]), lambda x, w: w.expand(len(x), -1, -1))
        case "Bias":
            return Table(x.shape[1:], torch.add)
        case "LayerNorm":
            return nn.LayerNorm(x.shape[-1])
        case "GELU":
            return nn.GELU("tanh" if "tanh" in layer else "none")
        case "Dropout":
            return nn.Dropout(float(layer["dropout_ratio"][0]))
        case "LRN":
            return nn.LocalResponseNorm(number("local_size"), float(layer["alpha"][0]))
        case "Scale" | "Eltwise" | "Concat" | "Interp":  # BatchNorm2d scales; join() does the rest
            return nn.Identity()
        case "Attention" | "Permute" | "Slice":
            return nn.Identity()
    raise ValueError(f"no PyTorch form for {layer['type'][0]}")


def join(layer: Fields, bottoms: list[Tensor]) -> Tensor:
    kind = layer["type"][0]
    if kind == "Attention":
        parts = bottoms if len(bottoms) == 3 else bottoms[0].chunk(3, 2)
        heads = [x.unflatten(2, (int(layer["heads"][0]), -1)).transpose(1, 2) for x in parts]
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal="causal" in layer)
        return mixed.transpose(1, 2).flatten(2)
    if kind == "Permute":
        return bottoms[0].transpose(1, 2)
    if kind == "Slice":
        return bottoms[0][:, : int(layer["slice_point"][0])]
    if kind == "Concat":
        return torch.cat(bottoms, 1)
    if kind == "Interp":
        size = bottoms[1].shape[2:]
        return nn.functional.interpolate(bottoms[0], size, mode="bilinear", align_corners=True)
    if kind == "Scale" and len(bottoms) == 2:  # a gate for each channel of each image
        return bottoms[0] * bottoms[1][:, :, None, None]
    return bottoms[0] + bottoms[1] if kind == "Eltwise" else bottoms[0]


class Peer(nn.Module):  # type: ignore[misc]
    def __init__(self, layers: list[Fields], sample: Tensor) -> None:
        super().__init__()
        self.layers = [layer for layer in layers if "top" in layer]
        self.parts = nn.ModuleList()
        self.input = layers[0]["bottom"][0]
        blobs = {self.input: sample}
        shared: dict[str, nn.Parameter] = {}
        for layer in self.layers:
            x = join(layer, [blobs[name] for name in layer["bottom"]])
            part = module_for(layer, x)
            for name in layer["name"][1:]:
                part.weight = shared.setdefault(name, part.weight)
            self.parts.append(part)
            blobs[layer["top"][0]] = part(x).detach()

    def scores(self, images: Tensor) -> Tensor:
        blobs = {self.input: images}
        for layer, part in zip(self.layers, self.parts, strict=True):
            x = part(join(layer, [blobs[name] for name in layer["bottom"]]))
            blobs[layer["top"][0]] = x
        return x

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        scores = self.scores(images)
        if scores.ndim == 3:  # samples, tokens and words
            scores, labels = scores.flatten(0, 1), labels.flatten()
        return nn.functional.cross_entropy(scores if labels.ndim > 1 else scores.flatten(1), labels)


def random_batch(shape: list[int]) -> Tensor:
    if len(shape) == 2:
        return torch.randint(50257, shape)
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def capture_step(
    net: nn.Module, shape: list[int], of_labels: int | list[int], bf16: bool, adamw: bool
) -> tuple[torch.cuda.CUDAGraph, object]:
    """The graph of one step, and what must live as long as it does."""
    images = random_batch(shape).cuda()
    labels = torch.ones(of_labels, dtype=torch.long, device="cuda")
    solver = torch.optim.SGD(net.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4, fused=True)
    if adamw:
        solver = torch.optim.AdamW(net.parameters(), 1e-4, fused=True, capturable=True)
    compiled = torch.compile(net)

    def step() -> None:
        solver.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=bf16, cache_enabled=False):
            loss = compiled(images, labels)
        loss.backward()
        solver.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph, step


def main(prototxt: str, precision: str, repeats: int) -> None:
    torch.backends.cudnn.benchmark = repeats > 0
    torch.set_float32_matmul_precision("high")
    data, *layers, _loss = read_layers(Path(prototxt))
    shape, of_labels = map(json.loads, data["dim"])
    net = Peer(layers, random_batch([2, *shape[1:]])).to("cuda", memory_format=torch.channels_last)
    adamw = "AdamW" in Path(prototxt).with_name("solver.prototxt").read_text()
    graph, _alive = capture_step(net, shape, of_labels, precision == "bf16", adamw)
    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(repeats):
            graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3 / max(repeats, 1))
    peak = torch.cuda.max_memory_allocated()
    print(json.dumps({"ms_per_step": statistics.median(times[1:]), "peak_bytes": peak}))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))

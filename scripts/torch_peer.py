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


def module_for(layer: Fields, x: Tensor) -> nn.Module:
    def number(key: str, default: int = 0) -> int:
        return int(layer[key][0]) if key in layer else default

    window = (number("kernel_size"), number("stride", 1), number("pad"))
    outputs = number("num_output")
    match layer["type"][0]:
        case "Convolution":
            biased = layer.get("bias_term") != ["false"]
            return nn.Conv2d(x.shape[1], outputs, *window, groups=number("group", 1), bias=biased)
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
            return nn.Flatten()
        case "Dropout":
            return nn.Dropout(float(layer["dropout_ratio"][0]))
        case "LRN":
            return nn.LocalResponseNorm(number("local_size"), float(layer["alpha"][0]))
        case "Scale" | "Eltwise" | "Concat" | "Interp":  # BatchNorm2d scales; join() does the rest
            return nn.Identity()
    raise ValueError(f"no PyTorch form for {layer['type'][0]}")


def join(kind: str, bottoms: list[Tensor]) -> Tensor:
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
        self.wiring = [(layer["type"][0], layer["bottom"], layer["top"][0]) for layer in layers]
        self.parts = nn.ModuleList()
        blobs = {"data": sample}
        for layer, (kind, bottoms, top) in zip(layers, self.wiring, strict=True):
            x = join(kind, [blobs[name] for name in bottoms])
            self.parts.append(module_for(layer, x))
            blobs[top] = self.parts[-1](x).detach()

    def scores(self, images: Tensor) -> Tensor:
        blobs = {"data": images}
        for i, part in enumerate(self.parts):
            kind, bottoms, top = self.wiring[i]
            blobs[top] = part(join(kind, [blobs[name] for name in bottoms]))
        return blobs[top]

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        scores = self.scores(images)
        return nn.functional.cross_entropy(scores if labels.ndim > 1 else scores.flatten(1), labels)


def capture_step(
    net: nn.Module, shape: list[int], of_labels: int | list[int], bf16: bool
) -> tuple[torch.cuda.CUDAGraph, object]:
    """The graph of one step, and what must live as long as it does."""
    images = torch.randn(shape, device="cuda").contiguous(memory_format=torch.channels_last)
    labels = torch.ones(of_labels, dtype=torch.long, device="cuda")
    sgd = torch.optim.SGD(net.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4, fused=True)
    compiled = torch.compile(net)

    def step() -> None:
        sgd.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=bf16, cache_enabled=False):
            loss = compiled(images, labels)
        loss.backward()
        sgd.step()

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
    net = Peer(layers, torch.randn(2, *shape[1:])).to("cuda", memory_format=torch.channels_last)
    graph, _alive = capture_step(net, shape, of_labels, precision == "bf16")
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

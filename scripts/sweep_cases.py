"""The layers and shapes that sweep_layers.py times."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

Shape = tuple[int, ...]

# Each has over 50 MB in 16 bits, which is more than the L2 cache of an H100 holds.
EARLY = (256, 64, 56, 56)
LATE = (256, 1024, 14, 14)
PIXELS = (16, 21, 512, 512)
ROWS = (16384, 4096)
SCORES = (65536, 1000)

# Without it, MVN would normalise each element of a row alone, and give zeros.
WHOLE_SAMPLES = "mvn_param { across_channels: true }"

LEFT_OUT = {
    "bound by arithmetic": ["Attention", "Deconvolution", "InnerProduct", "LSTM", "MatMul", "RNN"],
    "run no code": ["Flatten", "Parameter", "Reshape", "Silence", "Split"],
    "bring data": [
        "Data",
        "DummyData",
        "HDF5Data",
        "ImageData",
        "Input",
        "MemoryData",
        "Mix",
        "TokenData",
    ],
    "work on a few boxes": ["DetectionOutput", "PriorBox"],
    "other names for Convolution and Permute": ["DepthwiseConvolution", "Transpose"],
}


@dataclass(frozen=True)
class Blob:
    """Random values that take a gradient, targets that take none, or whole numbers."""

    shape: Shape
    role: Literal["values", "targets", "indices"] = "values"
    positive: bool = False
    classes: int = 0


@dataclass(frozen=True)
class Case:
    kind: str
    options: str
    bottoms: tuple[Blob, ...]
    backward_reads: Literal["nothing", "bottoms", "tops", "indices"] | None  # None: no backward
    tops: int = 1

    def title(self) -> str:
        options = re.sub(r"\w+_param \{ (.*) \}", r"\1", self.options)
        bottoms = f"({len(self.bottoms)} bottoms)" if len(self.bottoms) > 1 else ""
        return " ".join(filter(None, [self.kind, options, "" if self.is_loss() else bottoms]))

    def is_loss(self) -> bool:
        return self.kind.endswith("Loss")


def labels_for(scores: Shape) -> Blob:
    return Blob((scores[0], *scores[2:]), "indices", classes=scores[1])


def elementwise_cases(shape: Shape) -> list[Case]:
    x = Blob(shape)
    kinds = ["AbsVal", "BNLL", "ELU", "Exp", "GELU", "HardSigmoid", "HardSwish", "Mish", "PReLU"]
    kinds += ["ReLU", "ReLU6", "Sigmoid", "Swish", "TanH"]
    return [
        *(Case(kind, "", (x,), "bottoms") for kind in kinds),
        Case(
            "Arithmetic",
            'arithmetic_param { operation: "divide" }',
            (x, replace(x, positive=True)),
            "bottoms",
        ),
        Case("Bias", "", (x,), "nothing"),
        Case("Clip", "clip_param { min: -1 max: 1 }", (x,), "bottoms"),
        Case("Dropout", "", (x,), "nothing"),
        Case("Eltwise", "", (x, x), "nothing"),
        Case("Eltwise", "eltwise_param { operation: PROD }", (x, x), "bottoms"),
        Case("Eltwise", "eltwise_param { operation: MAX }", (x, x), "bottoms"),
        Case("Log", "", (replace(x, positive=True),), "bottoms"),
        Case("Power", "power_param { power: 2 }", (x,), "bottoms"),
        Case("Power", "power_param { power: 0.75 }", (replace(x, positive=True),), "bottoms"),
        Case("Threshold", "", (x,), None),
    ]


def channel_cases(shape: Shape) -> list[Case]:
    x = Blob(shape)
    return [
        Case("BatchNorm", "", (x,), "bottoms"),
        Case("Concat", "", (x, x), "nothing"),
        Case("MVN", "" if len(shape) > 2 else WHOLE_SAMPLES, (x,), "bottoms"),
        Case(
            "Normalize",
            "norm_param { across_spatial: false channel_shared: false }",
            (x,),
            "bottoms",
        ),
        Case("Reduction", "reduction_param { operation: MEAN axis: 1 }", (x,), "nothing"),
        Case("Scale", "scale_param { bias_term: true }", (x,), "bottoms"),
        Case("Slice", "", (x,), "nothing", tops=2),
        Case("Tile", "tile_param { tiles: 2 }", (x,), "nothing"),
    ]


def image_cases(shape: Shape) -> list[Case]:
    n, c, h, w = shape
    x = Blob(shape)
    poolings = [
        "MAX kernel_size: 2 stride: 2",
        "MAX kernel_size: 3 stride: 2",
        "MAX kernel_size: 3 pad: 1",
        "AVE kernel_size: 2 stride: 2",
        "AVE kernel_size: 3 pad: 1",
        "AVE global_pooling: true",
        "MAX global_pooling: true",
    ]
    windows = ["kernel_size: 3 pad: 1", "kernel_size: 3 pad: 1 stride: 2", "kernel_size: 5 pad: 2"]
    depthwise = [f"convolution_param {{ num_output: {c} group: {c} {one} }}" for one in windows]
    return [
        *(Case("Pooling", f"pooling_param {{ pool: {one} }}", (x,), "nothing") for one in poolings),
        *(Case("Convolution", options, (x,), "bottoms") for options in depthwise),
        Case(
            "ConvolutionDepthwise", "convolution_param { kernel_size: 7 pad: 3 }", (x,), "bottoms"
        ),
        Case(
            "Arithmetic",
            'arithmetic_param { operation: "multiply" }',
            (x, Blob((n, c, 1, 1))),
            "bottoms",
        ),
        Case("Axpy", "", (Blob((n, c, 1, 1)), x, x), "bottoms"),
        Case("BatchNorm", "batch_norm_param { use_global_stats: true }", (x,), "nothing"),
        Case("BatchReindex", "", (x, Blob((n,), "indices", classes=n)), "indices"),
        Case("BN", "", (x,), "bottoms"),
        Case(
            "Crop",
            "crop_param { offset: 1 }",
            (x, Blob((1, 1, h - 2, w - 2), "targets")),
            "nothing",
        ),
        Case("GroupNorm", "", (x,), "bottoms"),
        Case("Im2col", "convolution_param { kernel_size: 3 pad: 1 stride: 2 }", (x,), "nothing"),
        Case("Interp", f"interp_param {{ height: {2 * h} width: {2 * w} }}", (x,), "nothing"),
        Case("LRN", "", (x,), "bottoms"),
        Case("LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }", (x,), "bottoms"),
        Case("MVN", WHOLE_SAMPLES, (x,), "bottoms"),
        Case("Normalize", "", (x,), "bottoms"),
        Case(
            "Pad",
            'pad_param { top: 1 left: 1 bottom: 1 right: 1 mode: "reflect" }',
            (x,),
            "nothing",
        ),
        Case("Permute", "permute_param { order: [0, 2, 3, 1] }", (x,), "nothing"),
        Case("Resize", "resize_param { scale: 2 }", (x,), "nothing"),
        Case("Scale", "scale_param { axis: 0 }", (x, Blob((n, c))), "bottoms"),
        Case("ShuffleChannel", "shuffle_channel_param { group: 4 }", (x,), "nothing"),
        Case("SPP", "spp_param { pyramid_height: 3 }", (x,), "nothing"),
        Case("Upsample", "", (x,), "nothing"),
    ]


def score_cases(shape: Shape) -> list[Case]:
    x, labels, targets = Blob(shape), labels_for(shape), Blob(shape, "targets", positive=True)
    matrix = Blob((shape[1], shape[1]), "targets", positive=True)
    return [
        Case("Accuracy", "", (x, labels), None),
        Case("ArgMax", "argmax_param { axis: 1 }", (x,), None),
        Case("DiceLoss", "", (x, labels), "bottoms"),
        *(
            Case(f"{kind}Loss", "", (x, targets), "bottoms")
            for kind in ("Euclidean", "L1", "SmoothL1")
        ),
        Case("InfogainLoss", "", (x, labels, matrix), "bottoms"),
        Case("SigmoidCrossEntropyLoss", "", (x, targets), "bottoms"),
        Case("Softmax", "", (x,), "tops"),
        Case("SoftmaxWithLoss", "", (x, labels), "bottoms"),
    ]


def all_cases(shrink: int) -> list[Case]:
    early, late, pixels, rows, scores = (
        (max(shape[0] // shrink, 2), *shape[1:]) for shape in (EARLY, LATE, PIXELS, ROWS, SCORES)
    )
    pixels = (*pixels[:2], *(max(side // math.isqrt(shrink), 2) for side in pixels[2:]))
    pairs = (Blob(rows), Blob(rows), Blob(rows[:1], "indices", classes=2))
    words = Blob(scores[:1], "indices", classes=1000)
    return [
        *elementwise_cases(early),
        *(case for shape in (early, late, rows) for case in channel_cases(shape)),
        *(case for shape in (early, late) for case in image_cases(shape)),
        *(case for shape in (pixels, scores) for case in score_cases(shape)),
        *(
            c
            for shape in (late, rows)
            for c in elementwise_cases(shape)
            if c.kind in ("Bias", "Dropout", "PReLU", "ReLU")
        ),
        Case("ContrastiveLoss", "", pairs, "bottoms"),
        Case("Embed", "embed_param { input_dim: 1000 num_output: 1024 }", (words,), "indices"),
        Case("HingeLoss", "", (Blob(scores), labels_for(scores)), "bottoms"),
        *(Case("LayerNorm", "", (Blob(shape),), "bottoms") for shape in (rows, scores)),
        Case(
            "MultinomialLogisticLoss",
            "",
            (Blob(scores, positive=True), labels_for(scores)),
            "indices",
        ),
    ]

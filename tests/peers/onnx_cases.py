"""Small nets that between them hold every layer with an ONNX form, and its awkward options."""

from dataclasses import dataclass, field

N = -1  # stands for the batch size in a shape
IMAGE = {"x": (N, 4, 7, 6)}


@dataclass
class Case:
    layers: list[str]  # each "Type bottom,bottom top,top options"
    inputs: dict = field(default_factory=lambda: IMAGE)
    integers_below: dict = field(default_factory=dict)  # by input; the others are normal
    free_batch: bool = True
    in_caffe: bool = True  # Caffe 1.0 reads the deploy net, and computes the same

    def shapes(self, batch):
        return {k: [batch if n == N else n for n in dims] for k, dims in self.inputs.items()}

    def prototxt(self, batch):
        text = ""
        for name, dims in self.shapes(batch).items():
            text += f"input: '{name}' input_shape {{ dim: {dims} }}\n"
        for i, layer in enumerate(self.layers):
            kind, bottoms, tops, *options = layer.split(maxsplit=3)
            text += f"layer {{ name: 'layer{i}' type: '{kind}'"
            text += "".join(f" bottom: '{name}'" for name in bottoms.split(",") if name != "-")
            text += "".join(f" top: '{name}'" for name in tops.split(",") if name != "-")
            text += f" {''.join(options)} }}\n"
        return text


def each(kind, block, *options, bottoms="x"):
    """One layer for each set of options, side by side."""
    return [f"{kind} {bottoms} {kind}{i} {block}_param {{ {o} }}" for i, o in enumerate(options)]


def normalised(layer):
    """The layer, whose top is y, and after it all that can be folded."""
    scale = "Scale y z scale_param { bias_term: true }"
    return [layer, "BatchNorm y y", scale, "Bias z z", "Scale z z scale_param { num_axes: 0 }"]


CONVOLUTIONS = [
    "num_output: 6 kernel_size: 3",
    "num_output: 6 kernel_size: 3 pad: 2 stride: 2 dilation: 2 group: 2 bias_term: false",
    "num_output: 4 kernel_h: 3 kernel_w: 2 stride_h: 1 stride_w: 2 pad_h: 1 pad_w: 0 group: 4",
    "num_output: 2 kernel_size: [2, 3] stride: [3, 1] pad: [0, 1] dilation: [2, 1]",
    "num_output: 3 kernel_size: 2 axis: 2",
]
WINDOWS = [
    f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad}"
    for method in ("MAX", "AVE")
    for kernel in (2, 3, 5)
    for stride in range(1, min(kernel, 3) + 1)
    for pad in range(min(kernel, 3))
]

CASES = {
    "activations": Case(
        [
            *(f"{kind} x {kind}" for kind in ("Sigmoid", "TanH", "AbsVal", "BNLL", "Dropout")),
            *each("ReLU", "relu", "", "negative_slope: 0.1"),
            *each("PReLU", "prelu", "", "channel_shared: true"),
            *each("ELU", "elu", "alpha: 0.7"),
            *each("Threshold", "threshold", "threshold: 0.3"),
            *each("Exp", "exp", "", "base: 2 scale: 0.5 shift: -1"),
            *each("Log", "log", "shift: 9", "base: 10 scale: -0.5 shift: 6"),
            *each("Power", "power", "", "power: 2 scale: -1", "power: -0.5 scale: 0.5 shift: 5"),
        ]
    ),
    "later activations": Case(
        [*each("Swish", "swish", "", "beta: 1.5"), *each("Clip", "clip", "min: -0.5 max: 1")],
        in_caffe=False,
    ),
    "eltwise": Case(
        each(
            "Eltwise",
            "eltwise",
            *("", "coeff: [0.5, 1, -2]", "operation: PROD", "operation: MAX"),
            bottoms="x,y,z",
        ),
        dict.fromkeys("xyz", (N, 3, 2)),
    ),
    "scale and bias": Case(
        [
            *each("Scale", "scale", "", "axis: 2 num_axes: -1 bias_term: true", "num_axes: 0"),
            *each("Bias", "bias", "", "axis: -2", "num_axes: 2"),
            "Scale x,gate gated scale_param { axis: 0 }",
            "Scale x,rows scaled scale_param { axis: 2 bias_term: true }",
            "Bias x,gate shifted bias_param { axis: 0 }",
        ],
        {**IMAGE, "gate": (N, 4), "rows": (7,)},
    ),
    "convolution": Case(
        [
            *each("Convolution", "convolution", *CONVOLUTIONS),
            "Convolution x,x a,b convolution_param { num_output: 2 kernel_size: 1 }",
            "Convolution x c convolution_param { num_output: 2 kernel_size: 1 axis: 3 }",
        ]
    ),
    "deconvolution": Case(each("Deconvolution", "convolution", *CONVOLUTIONS)),
    "volumes": Case(
        [
            *each("Convolution", "convolution", "num_output: 3 kernel_size: [2, 3, 1] pad: 1"),
            *each("Deconvolution", "convolution", "num_output: 2 kernel_size: 2 stride: 2"),
        ],
        {"x": (N, 2, 3, 4, 5)},
    ),
    "pooling": Case(
        [
            *each(
                "Pooling",
                "pooling",
                *WINDOWS,
                "global_pooling: true",
                "global_pooling: true pool: AVE",
                "pool: AVE kernel_h: 4 kernel_w: 3 stride_h: 3 stride_w: 2 pad_h: 1 pad_w: 0",
                "pool: AVE kernel_size: 8 stride: 4",
            ),
            "Pooling x best,mask pooling_param { kernel_size: 3 stride: 2 pad: 1 }",
        ]
    ),
    "pooling beyond Caffe 1.0": Case(
        each(
            "Pooling",
            "pooling",
            *(window + " round_mode: FLOOR" for window in WINDOWS),
            "kernel_size: 1 stride: 2",  # the last window lies outside the image
            "pool: AVE kernel_size: 2 stride: 4",
        ),
        in_caffe=False,
    ),
    "normalisation": Case(
        [
            *each(
                "LRN",
                "lrn",
                "",
                "local_size: 3 alpha: 0.5 beta: 0.6 k: 2",
                "local_size: 3 alpha: 0.5 k: 2 norm_region: WITHIN_CHANNEL",
            ),
            *each("MVN", "mvn", "eps: 0.1", "across_channels: true", "normalize_variance: false"),
            *each("BatchNorm", "batch_norm", "eps: 0.1"),
            "BatchNorm x of_batch phase: TRAIN",
            *each("Softmax", "softmax", "", "axis: -1", "axis: 0"),
        ]
    ),
    "products": Case(
        each(
            "InnerProduct",
            "inner_product",
            *("num_output: 5", "num_output: 3 axis: 2 bias_term: false"),
            "num_output: 4 axis: -1 transpose: true",
        )
    ),
    "look-ups": Case(
        [
            *each(
                "Embed",
                "embed",
                *("input_dim: 9 num_output: 3", "input_dim: 9 num_output: 2 bias_term: false"),
                bottoms="words",
            ),
            "BatchReindex x,rows picked",
        ],
        {**IMAGE, "words": (N, 5), "rows": (5,)},
        integers_below={"words": 9, "rows": 2},
    ),
    "reductions": Case(
        each(
            "Reduction",
            "reduction",
            *("axis: 2", "operation: MEAN", "operation: ASUM axis: -1 coeff: -0.5"),
            "operation: SUMSQ axis: 1 coeff: 0.01",
        )
    ),
    "ranks with ties": Case(
        each(
            "ArgMax",
            "argmax",
            *("", "top_k: 3 out_max_val: true", "axis: 1", "axis: 0", "axis: -1 top_k: 2"),
            "axis: 2 top_k: 2 out_max_val: true",
        ),
        integers_below={"x": 3},
    ),
    "shapes": Case(
        [
            *each("Flatten", "flatten", "", "axis: 0 end_axis: 1"),
            *each("Reshape", "reshape", "shape { dim: [0, -1, 3] }", "shape { dim: [-1, 2, 7] }"),
            *each("Concat", "concat", "", "axis: -1", "concat_dim: 0", bottoms="x,x"),
            *each("Tile", "tile", "tiles: 2", "axis: 0 tiles: 3"),
            *each("Crop", "crop", "", "offset: [3, 1]", "axis: 1 offset: 1", bottoms="x,like"),
            "Crop Tile1,like rows crop_param { axis: 0 offset: [1, 0, 2, 1] }",
            "Slice x a,b",
            "Slice x c,d,unused slice_param { axis: 2 slice_point: [1, 5] }",
            "Slice Concat2 e,f slice_param { axis: 0 }",
            "Silence unused -",
            "Split x g,h",
        ],
        {**IMAGE, "like": (N, 2, 4, 3)},
    ),
    "constants": Case(
        [
            "Parameter - p parameter_param { shape { dim: [4, 7] } }",
            "DummyData - c dummy_data_param { shape { dim: 4 } data_filler { value: 1.5 } }",
            "Scale x,p y",
            "Bias y,c z",
        ]
    ),
    "a fixed batch": Case(
        ["Reshape x y reshape_param { shape { dim: [2, 168] } }"], free_batch=False
    ),
    "in place": Case(
        [
            "TanH x y",
            "Sigmoid y before",
            "Convolution y y convolution_param { num_output: 2 kernel_size: 3 }",
            "Flatten y flat",
            "ReLU flat flat",
            "Power y y power_param { shift: 1 }",
            "AbsVal y a",
            "AbsVal flat b",
        ]
    ),
    "no folding past a second reader": Case(
        [
            "Convolution x y convolution_param { num_output: 4 kernel_size: 1 }",
            "BatchNorm y normal",
            "Scale normal normal scale_param { bias_term: true }",
            "Eltwise y,normal sum",
        ]
    ),
    "pyramids": Case(
        each(
            "SPP",
            "spp",
            *(f"pyramid_height: {n} pool: {kind}" for n in (1, 2, 3) for kind in ("MAX", "AVE")),
        )
    ),
    "forks in Caffe's spelling": Case(
        [
            *each("ConvolutionDepthwise", "convolution", "kernel_size: 3 pad: 1"),
            *each("DepthwiseConvolution", "convolution", "num_output: 4 group: 4 kernel_size: 2"),
            "BatchNorm ConvolutionDepthwise0 y batch_norm_param { scale_bias: true engine: CUDNN }",
            *each(
                "BatchNorm",
                "batch_norm",
                *("scale_bias: false", "scale_filler { value: 1 } eps: 1e-9"),
            ),
            "BatchNorm x of_batch phase: TRAIN batch_norm_param { scale_bias: true }",
            *each("Pooling", "pooling", "kernel_size: 2 stride: 2 ceil_mode: true"),
            "Axpy gate,x,y z forward_type: FLOAT16",
        ],
        {**IMAGE, "gate": (N, 4, 1, 1)},
    ),
    "forks beyond Caffe": Case(
        [
            "Power x large power_param { scale: 8 }",
            *each("ReLU6", "relu6", "", "negative_slope: 0.1", bottoms="large"),
            *each("Permute", "permute", "order: [0, 2, 3, 1]", "order: 2", ""),
            *each("ShuffleChannel", "shuffle_channel", "group: 2", "group: 3", bottoms="like"),
            *each(
                "Normalize",
                "norm",
                *(
                    "",
                    "across_spatial: false channel_shared: false",
                    "channel_shared: false eps: 2",
                ),
            ),
            *each(
                "Interp",
                "interp",
                *("zoom_factor: 3", "shrink_factor: 2", "height: 1 width: 13"),
                "height: 9 width: 2 pad_beg: -1 pad_end: -2",
            ),
            "Interp x,like matched",
            *each("Pooling", "pooling", "kernel_size: 2 stride: 2 ceil_mode: false"),
        ],
        {**IMAGE, "like": (N, 6, 4, 9)},
        in_caffe=False,
    ),
    "recurrence": Case(
        [
            f"{kind} x,cont{more} {kind}{i} recurrent_param {{ num_output: 5 }}"
            for kind in ("LSTM", "RNN")
            for i, more in enumerate(("", ",fixed"))
        ],
        {"x": (6, N, 2, 4), "cont": (6, N), "fixed": (N, 7)},
        integers_below={"cont": 2},
    ),
    "recurrence with its state exposed": Case(
        [
            "LSTM x,cont,h,c y,y_h,y_c recurrent_param { num_output: 5 expose_hidden: true }",
            "RNN x,cont,h z,z_h recurrent_param { num_output: 5 expose_hidden: true }",
        ],
        {"x": (6, N, 4), "cont": (6, N), "h": (1, N, 5), "c": (1, N, 5)},
        integers_below={"cont": 2},
    ),
    "statistics of one axis": Case(["BatchNorm x y"], {"x": (N,)}),
}
for i, options in enumerate(CONVOLUTIONS):
    for kind in ("Convolution", "Deconvolution"):
        layer = f"{kind} x y convolution_param {{ {options} }}"
        CASES[f"folded {kind} {i}"] = Case(normalised(layer))
for i, options in enumerate(("", "transpose: true bias_term: false", "axis: 2")):
    layer = f"InnerProduct x y inner_product_param {{ num_output: 4 {options} }}"
    CASES[f"folded InnerProduct {i}"] = Case(normalised(layer))

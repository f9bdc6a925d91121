"""Nets of torchvision, timm and transformers with seeded weights, and their ONNX files."""

import timm
import torch
import torchvision
import transformers


class Part(torch.nn.Module):
    """Gives one of a model's named outputs."""

    def __init__(self, model, key):
        super().__init__()
        self.model, self.key = model, key

    def forward(self, *inputs):
        return self.model(*inputs)[self.key]


def bert():
    config = transformers.BertConfig(num_hidden_layers=2, vocab_size=1000)
    return Part(transformers.BertModel(config, add_pooling_layer=False), "last_hidden_state")


def deeplab():
    make = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large
    return Part(make(weights_backbone=None), "out")


NAMES = ["resnet50", "mobilenet_v3_large", "efficientnet_b0", "densenet121", "regnet_y_400mf"]
NAMES += ["convnext_tiny", "vit_b_16", "timm/vit_base_patch16_224", "deeplab", "bert"]


def inputs_for(name, batch, draw=0):
    draws = torch.Generator().manual_seed(batch + 100 * draw)
    if name != "bert":
        return {"image": torch.randn(batch, 3, 224, 224, generator=draws)}
    mask = torch.arange(16) < torch.randint(5, 17, (batch, 1), generator=draws)
    return {"ids": torch.randint(1000, (batch, 16), generator=draws), "mask": mask.long()}


def model_for(name):
    """No weight is left at a constant, so that each one counts, and statistics fit the data."""
    torch.manual_seed(0)
    if name.startswith("timm/"):
        model = timm.create_model(name.removeprefix("timm/"))
    elif name in ("bert", "deeplab"):
        model = globals()[name]()
    else:
        model = torchvision.models.get_model(name)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.min() == weight.max():
                weight += 0.05 * torch.randn_like(weight)
        norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        model.eval()
        for norm in norms:
            norm.train().momentum = 1
        if norms:
            model(*inputs_for(name, 4).values())
    return model.eval()


def export(name, model, path, dynamo, free_batch=True):
    inputs = inputs_for(name, 2 if free_batch else 1)
    how = {}
    if free_batch and dynamo:
        shapes = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs)
        how["dynamic_shapes"] = (shapes,) if isinstance(model, Part) else shapes
    elif free_batch:
        how["dynamic_axes"] = {key: {0: "batch"} for key in [*inputs, "out"]}
    arguments = tuple(inputs.values())
    names = {"input_names": list(inputs), "output_names": ["out"]}
    torch.onnx.export(model, arguments, path, dynamo=dynamo, verbose=False, **names, **how)

import re
import runpy
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import minitrain
from minitrain import layers as L
from minitrain import params as P

SHARE = minitrain.PREFIX / "share/minitrain"


def test_pycaffes_spelling_gives_one_layer_a_line():
    n = minitrain.NetSpec('a "net"')
    n.data, n.label = L.Input(shape=[dict(dim=[1, 1, 4, 4]), dict(dim=[1])], ntop=2)
    n.conv = L.Convolution(n.data, kernel_size=3, num_output=2, param=[dict(lr_mult=0.1)])
    n.relu = L.ReLU(n.conv, in_place=True)
    n["pool/1"] = L.Pooling(L.TanH(n.relu), pool=P.Pooling.AVE, global_pooling=True)
    n.loss = L.SoftmaxWithLoss(
        n["pool/1"], n.label, ignore_label=9, include={"phase": minitrain.TEST}
    )
    n.end = L.Silence("data", ntop=0)
    assert str(n.to_proto()).splitlines() == [
        'name: "a \\"net\\""',
        'layer { name: "data" type: "Input" top: "data" top: "label" input_param { '
        "shape { dim: [1, 1, 4, 4] } shape { dim: 1 } } }",
        'layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" '
        "param { lr_mult: 0.1 } convolution_param { num_output: 2 kernel_size: 3 } }",
        'layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }',
        'layer { name: "TanH1" type: "TanH" bottom: "conv" top: "TanH1" }',
        'layer { name: "pool/1" type: "Pooling" bottom: "TanH1" top: "pool/1" '
        "pooling_param { pool: AVE global_pooling: true } }",
        'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "pool/1" bottom: "label" '
        'top: "loss" include { phase: TEST } loss_param { ignore_label: 9 } }',
        'layer { name: "end" type: "Silence" bottom: "data" }',
    ]
    assert minitrain.Network(n).shapes["pool/1"] == (1, 2, 1, 1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: L.Convolutoin("x"), "did you mean Convolution"),
        (lambda: L.Convolution("x", kernel_szie=3), "did you mean kernel_size"),
        (lambda: L.Convolution("x", weight_filler={"tpye": "msra"}), "did you mean type"),
        (lambda: L.Convolution("x", num_output=2.5), "does not fit the option num_output"),
        (lambda: L.Convolution("x", num_output=None), "does not fit the option num_output"),
        (lambda: L.Convolution("x", num_output={}), "num_output is not a block"),
        (lambda: L.Convolution("x", 20), "a bottom of Convolution is 20"),
        (lambda: L.Pooling("x", pool="MEAN"), "give one of MAX, AVE"),
    ],
)
def test_a_mistake_is_refused_by_the_call_that_makes_it(call, words):
    with pytest.raises(minitrain.Error, match=words):
        call()


def test_each_option_in_the_manual_is_a_keyword():
    for entry in (SHARE / "docs/layers.md").read_text().split("\n## ")[1:]:
        kind = entry.split()[0]
        for block in re.findall(r"Options of `(\w+)`", entry):
            assert block == "transform_param" or block in minitrain._core.option_blocks(kind), kind


def test_the_generated_models_are_up_to_date():
    for script in (SHARE / "models").glob("generate*.py"):
        runpy.run_path(shutil.copy(script, script.name), run_name="__main__")
    written = list(Path().glob("**/*.prototxt"))
    assert len(written) > 20
    for path in written:
        assert path.read_text() == (SHARE / "models" / path).read_text(), path


def test_a_drawing_has_each_layer_and_shape_as_text_and_no_box_on_another(tool):
    net = minitrain.NetSpec()
    net["<a&b>"] = L.Input(shape={"dim": [2, 3]})
    net.sum = L.Eltwise(L.ReLU(net["<a&b>"]), L.TanH(L.Exp(net["<a&b>"])), net["<a&b>"])
    net.save("net.prototxt")
    assert tool("mini_check", "--model", "net.prototxt", "--draw", "net.svg").returncode == 0
    assert Path("net.svg").read_text() == net._repr_svg_() == minitrain.Network(net)._repr_svg_()

    svg = ElementTree.parse("net.svg").getroot()
    assert [text.text for text in svg.findall("{*}text")][:3] == ["<a&b>", "Input", "[2, 3]"]
    boxes = [
        [int(box.get(k)) for k in ("x", "y", "width", "height")]
        for box in svg.findall("{*}rect[@x]")
    ]
    assert len(boxes) == 5
    for i, (x, y, width, height) in enumerate(boxes):
        assert x + width < int(svg.get("width")) and y + height < int(svg.get("height"))
        for u, v, other_width, other_height in boxes[:i]:
            assert u + other_width < x or x + width < u or v + other_height < y or y + height < v

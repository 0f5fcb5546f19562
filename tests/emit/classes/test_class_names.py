"""A class is called what it is, or else something plain."""

from support.convnets import block, conv, convnet
from support.nets import Generated, Net, stack


def test_an_item_is_not_named_after_a_list_that_is_no_plural(tmp_path):
    blocks = {f"backbone.{index}": {"residual": True, "gate": 2} for index in range(2)}
    assert Generated(convnet(blocks)[1], tmp_path).classes == ["Gate", "Bottleneck", "Model"]


def test_instances_with_unrelated_names_are_named_for_their_layers(tmp_path):
    net = Net()
    x = net.input("x", "batch", 2, 4, 4)
    for name in ("branch7x7dbl", "Conv2d_1a"):
        x = net.op(f"/{name}", "Relu", conv(net, f"{name}.conv", x, 2, 2))
    assert Generated(net.model(x), tmp_path).classes == ["ConvRelu", "Model"]


def test_instances_are_named_for_the_word_that_they_share(tmp_path):
    net = Net()
    x = net.input("x", "batch", 2, 4, 4)
    for name in ("left_tower", "right_tower"):
        x = block(net, name, x, 2, 2)
    assert Generated(net.model(x), tmp_path).classes == ["Tower", "Model"]


def test_what_the_author_told_apart_stays_apart(tmp_path):
    blocks = {"mixer": {"residual": True}, "reducer": {}}
    assert Generated(convnet(blocks)[1], tmp_path).classes == ["Mixer", "Reducer", "Model"]


def test_a_class_that_only_holds_its_namesake_is_a_wrapper(tmp_path):
    net = Net()
    x = block(net, "decoder.decoder", net.input("x", "batch", 2, 4, 4), 2, 2)
    x = conv(net, "head", net.op("/decoder", "Sin", x), 2, 2)
    assert Generated(net.model(x), tmp_path).classes == ["Decoder", "DecoderWrapper", "Model"]


def test_a_gate_does_not_share_a_class_with_two_plain_layers(tmp_path):
    net = Net()
    x = net.input("x", "batch", 2, 4, 4)
    for index in range(4):
        key, scope, is_gate = f"blocks.{index}", f"/blocks.{index}", index % 2
        y = conv(net, f"{key}.conv1", net.op(scope, "GlobalAveragePool", x) if is_gate else x, 2, 2)
        y = conv(net, f"{key}.conv2", net.op(scope, "Relu", y), 2, 2)
        x = net.op(scope, "Mul", x, net.op(scope, "Sigmoid", y)) if is_gate else y
    generated = Generated(net.model(x), tmp_path)
    assert "SqueezeExcite" in generated.classes
    assert len(generated.classes) == 3


def test_a_first_item_that_differs_is_named_for_its_place(tmp_path):
    generated = Generated(stack([{"activation": "Cos"}, {}, {}])[1], tmp_path)
    assert sorted(generated.classes) == ["FirstLayer", "Layer", "Model"]


def test_a_block_that_mixes_scales_is_a_fusion_block(tmp_path):
    net = Net()
    x = net.op(None, "Sin", net.input("x", "batch", 2, 8, 8))
    y = conv(net, "stem", x, 2, 2, stride=2)
    for index in range(2):
        key, scope = f"blocks.{index}", f"/blocks.{index}"
        up = net.op(scope, "Resize", conv(net, f"{key}.up", y, 2, 2), "", net.constant([1, 1, 2, 2]))
        down = conv(net, f"{key}.down", x, 2, 2, stride=2)
        x, y = net.op(scope, "Add", x, up), net.op(scope, "Add", y, down)
    assert Generated(net.model(x, y), tmp_path).classes == ["FusionBlock", "Model"]

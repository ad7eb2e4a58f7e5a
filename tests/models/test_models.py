import copy
import json
import re

import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches, semicls_cases
from support.paths import GOLDEN
from torch import nn

from ssl_toolbox.core.errors import CheckpointError, ConfigError
from ssl_toolbox.models import Ensemble, build_model
from ssl_toolbox.optim import build_optimizer

SMALL = {
    "small_cnn": {"type": "small_cnn", "widths": [4, 8], "convs": [1, 2], "embedding_dim": 6},
    "mlp": {"type": "mlp", "hidden": [8], "batch_norm": True},
    "wideresnet": {"type": "wideresnet", "depth": 10, "widen_factor": 1},
    "resnet18": {"type": "resnet18", "width": 0.125},
    "timm": {"type": "timm", "name": "test_resnet"},
}
every_model = pytest.mark.parametrize("cfg", SMALL.values(), ids=SMALL)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def build(cfg, shape=(1, 16, 16), **keys):
    return build_model({**cfg, **keys}, num_classes=5, in_channel=shape[0], input_shape=shape)


def recorded_layouts():
    for section in (GOLDEN / "semicls-state-dict-keys.txt").read_text().split("\n## ")[1:]:
        title, *lines = section.strip().splitlines()
        name, cfg, totals = re.fullmatch(r"(\S+) (\{.*\}): (.*)", title).groups()
        rows = [re.fullmatch(r"(\S+) (\[.*\]) (.)", line).groups() for line in lines if not line.startswith("#")]
        yield pytest.param(json.loads(cfg), [int(n) for n in re.findall(r"\d+", totals)], rows, id=name)


def build_without_initialising(cfg):
    with torch.device("meta"):
        return build_model(cfg)


@pytest.mark.parametrize(("cfg", "totals", "rows"), list(recorded_layouts()))
def test_state_dict_and_optimizer_groups_are_those_of_semicls(cfg, totals, rows):
    model = build_without_initialising(cfg)
    groups = [group["params"] for group in build_optimizer({"type": "SGD", "lr": 0.1}, model).param_groups]
    group_of = {id(parameter): str(number) for number, group in enumerate(groups) for parameter in group}
    state = model.state_dict(keep_vars=True)
    layout = [(key, str(list(values.shape)), group_of.get(id(values), "-")) for key, values in state.items()]
    assert [len(state), sum(p.numel() for p in model.parameters()), *map(len, groups)] == totals
    assert layout[-len(rows) :] == rows
    for number, group in enumerate(groups):
        assert list(map(id, group)) == [id(p) for p in model.parameters() if group_of[id(p)] == str(number)]
    if cfg["type"] != "wideresnet":
        from torchvision import models

        with torch.device("meta"):
            trunk = list(models.get_model(cfg["type"]).state_dict().items())[:-2]
        assert [row[:2] for row in layout[: -len(rows)]] == [(key, str(list(values.shape))) for key, values in trunk]


def patterned(key, like, k):
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    j = torch.arange(2 * 1009)  # the period of the pattern and its sign
    s = ((31 * j * j + 17 * j + k * sum(key.encode())) % 1009).double() / 504 - 1
    if like.ndim > 1:
        period = (1 - 2 * (j % 2)) * s * (3 / like[0].numel()) ** 0.5
    else:
        period = 1 + 0.2 * s if key.endswith(("weight", "running_var")) else 0.1 * s
    return period.float().repeat(like.numel() // len(j) + 1)[: like.numel()].view(like.shape)


@pytest.mark.parametrize("case", semicls_cases("model"))
def test_golden_forward(case):
    model, k = build_without_initialising(case["hyperparameters"]).eval(), case["inputs"]["k"]
    model.load_state_dict({key: patterned(key, like, k) for key, like in model.state_dict().items()}, assign=True)
    j = torch.arange(2 * 3 * 32 * 32)
    output = model((((k * j * j + j) % 251) / 125 - 1).view(2, 3, 32, 32))
    assert_matches(output.logits, case["expected"]["logits"])
    if "feats" in case["expected"]:
        assert_matches(output.projection, case["expected"]["feats"])
    else:
        assert output.projection is None


@every_model
@pytest.mark.parametrize("keys", [{}, {"proj": True, "low_dim": 3, "head": "ArcFace"}], ids=["plain", "proj"])
def test_every_trainable_parameter_gets_a_gradient(cfg, keys):
    model = build(cfg, **keys).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        output = model(torch.randn(4, 1, 16, 16), torch.arange(4))
    assert (output.logits.shape, output.logits.dtype) == ((4, 5), torch.float32)
    if keys:
        torch.testing.assert_close(output.projection.norm(dim=1), torch.ones(4))
    (output.logits.sum() + (output.projection.sum() if keys else 0)).backward()
    assert [name for name, p in model.named_parameters() if p.requires_grad != (p.grad is not None)] == []


@pytest.mark.parametrize("name", ["small_cnn", "mlp", "wideresnet"])
def test_default_no_decay_matches_the_normalisation_layers(name):
    assert all("bn" in key or "bias" in key for key, p in build(SMALL[name]).named_parameters() if p.ndim == 1)


def test_wideresnet_initialisation_and_unused_statistics():
    model = build({"type": "wideresnet", "depth": 10, "widen_factor": 4, "proj": True, "bn_momentum": 1.0})
    assert model.block3.layer[0].conv1.weight.std().item() == pytest.approx((2 / (256 * 9)) ** 0.5, rel=0.02)
    assert model.fc1.weight.std().item() == pytest.approx((2 / (256 + 256)) ** 0.5, rel=0.02)
    assert not model.fc.bias.any()
    maps = torch.randn(2, 64, 4, 4) + 3
    model.block2(maps)
    torch.testing.assert_close(model.block2.layer[0].bn1.running_mean, maps.mean((0, 2, 3)))


def test_frozen_stages_keep_their_weights_and_statistics():
    model = build(SMALL["resnet18"], frozen_stage=1).train()
    before = copy.deepcopy(model.state_dict())
    model(torch.randn(4, 1, 16, 16)).logits.square().sum().backward()
    build_optimizer({"type": "SGD", "lr": 0.1, "weight_decay": 0.1}, model).step()
    changed = {key.split(".")[0] for key, values in model.state_dict().items() if not values.equal(before[key])}
    assert changed == {"layer2", "layer3", "layer4", "classifier"}


@pytest.mark.parametrize(
    ("size", "last_map"), [((1, 1), (1, 1)), ((8, 8), (4, 4)), ((28, 28), (7, 7)), ((9, 40), (4, 20))]
)
def test_small_cnn_pools_only_large_maps(size, last_map):
    model = build({"type": "small_cnn"}, (3, *size))
    assert model.trunk[:3](torch.randn(2, 3, *size)).shape == (2, 128, *last_map)


def test_mlp_without_hidden_layers_is_a_linear_probe():
    model, inputs = build({"type": "mlp", "hidden": []}, (7,)), torch.randn(3, 7)
    assert list(model.state_dict()) == ["head.weight", "head.bias"]
    torch.testing.assert_close(model(inputs).logits, inputs @ model.head.weight.T + model.head.bias)


@every_model
def test_a_new_head_shares_everything_else(cfg):
    model = build(cfg)
    before = copy.deepcopy(model.state_dict())
    twin, head = model.with_new_head(), model.head_name
    own, other = model.state_dict(keep_vars=True), twin.state_dict(keep_vars=True)
    assert list(own) == list(other)
    assert [key for key in own if own[key] is not other[key]] == [f"{head}.weight", f"{head}.bias"]
    assert not own[f"{head}.weight"].equal(other[f"{head}.weight"])
    torch.testing.assert_close(model.state_dict(), before)
    output = twin(torch.randn(2, 1, 16, 16))
    torch.testing.assert_close(output.logits, F.linear(output.features, other[f"{head}.weight"], other[f"{head}.bias"]))


def test_ensemble_averages_logits_and_joins_unit_features():
    members, inputs = [build(SMALL["small_cnn"]), build(SMALL["mlp"])], torch.randn(3, 1, 16, 16)
    output = Ensemble(members).eval()(inputs)
    first, second = (member(inputs) for member in members)
    torch.testing.assert_close(output.logits, (first.logits + second.logits) / 2)
    torch.testing.assert_close(output.features, torch.cat([F.normalize(o.features) for o in (first, second)], 1))


class SemiclsStyle(nn.Module):
    def __init__(self, answer):
        super().__init__()
        self.fc, self.scale, self.answer = nn.Linear(4, 3), nn.Parameter(torch.tensor(2.0)), answer

    def forward(self, inputs):
        return self.answer(self.fc(inputs) * (0 if self.training else self.scale), F.normalize(inputs))


def test_a_plain_module_becomes_a_network_under_its_own_keys():
    module, inputs = SemiclsStyle(lambda logits, projection: (logits, projection)), torch.randn(5, 4)
    model = build_model(module).eval()
    assert list(model.state_dict()) == list(module.state_dict())
    _, second = model.joint([inputs[:2], inputs[2:]])
    torch.testing.assert_close(second.logits, 2 * module.fc(inputs[2:]))
    torch.testing.assert_close(second.projection, F.normalize(inputs[2:]))
    assert second.features.equal(second.logits)

    clone = copy.deepcopy(model)
    clone.load_state_dict(model.state_dict() | {"scale": torch.tensor(6.0)})
    torch.testing.assert_close(clone(inputs).logits, 3 * model(inputs).logits)
    assert build_model(SemiclsStyle(lambda logits, _: logits))(inputs).projection is None
    with pytest.raises(ConfigError, match="returned a dict"):
        build_model(SemiclsStyle(lambda logits, _: {"logits": logits}))(inputs)
    with pytest.raises(ConfigError, match="plain module"):
        model.with_new_head()


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        ({"type": "wideresnet", "depth": 27}, r"model\.depth: got 27"),
        ({"type": "wideresnet", "proj_after": True}, r"model\.proj_after: .*proj=True"),
        ({"type": "wideresnet", "lowdim": 3}, r"model\.lowdim: .*'low_dim'"),
        ({"type": "resnet18", "num_class": 3, "num_classes": 3}, "Keep one"),
        ({"type": "resnet18", "pretrained": True, "width": 2}, r"model\.pretrained: .*width=1"),
        ({"type": "small_cnn", "convs": [1, 2]}, r"model\.convs: has 2 entries for 3"),
        ({"type": "small_cnn", "head": "ArkFace"}, r"model\.head\.type: .*'ArcFace'"),
        ({"type": "mlp", "hidden": [], "dropout": 0.5}, r"model\.dropout: .*there are none"),
        ({"type": "timm", "name": "resnett18"}, r"model\.name: .*'resnet18'"),
        ({"type": "timm", "name": "resnet18.a1_in1"}, r"model\.name: .*'resnet18\.a1_in1k'"),
        ({"type": "timm", "name": "test_resnet", "options": {"nope": 1}}, r"model\.options: .*nope"),
        ({"type": "timm", "name": "test_resnet", "options": {"in_chans": 1}}, "'in_channel'"),
        ({"type": "timm", "name": "test_resnet", "options": {"global_pool": ""}}, "one feature vector"),
        ({"type": "timm", "name": "test_vit", "options": {"dynamic_img_size": False}}, "img_size=16"),
    ],
)
def test_mistakes_name_the_key(cfg, message):
    with pytest.raises(ConfigError, match=message):
        build(cfg)


@pytest.mark.parametrize("cfg", [SMALL["timm"], {"type": "resnet18"}], ids=["timm", "torchvision"])
def test_weights_are_fetched_only_when_wanted(cfg, monkeypatch):
    def offline(*_, **__):
        raise OSError("no route to host")

    monkeypatch.setattr("timm.models._builder.load_pretrained", offline)
    monkeypatch.setattr("torchvision.models.WeightsEnum.get_state_dict", offline)
    with pytest.raises(CheckpointError, match=r"no route to host.*--pretrained"):
        build(cfg, pretrained=True)
    model = build_model({**cfg, "pretrained": True}, fetch_weights=False, num_classes=5)
    assert list(model.state_dict()) == list(build_without_initialising({**cfg, "num_classes": 5}).state_dict())

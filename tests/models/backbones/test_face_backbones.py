"""The face backbones, their necks and terms, their foreign weights, and `count`."""

import hashlib
import json
from contextlib import closing

import pytest
import torch
import torch.nn.functional as F
from support.formats import write_class_folders, write_recordio, write_verification_bin
from support.goldens import assert_matches
from support.harness import batch_of, ready_trainer, tiny
from support.paths import CLOUDS_CONFIG, GOLDEN

import ssl_toolbox
from ssl_toolbox import (
    TERMS,
    CheckpointError,
    ConfigError,
    Output,
    Scores,
    Step,
    build_model,
    count,
    load_config,
    train,
)
from ssl_toolbox.cli import main
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.models.initial_weights import load_pretrained, read_pretrained
from ssl_toolbox.testing import check_trainer

RECORDED = json.loads((GOLDEN / "face-models.json").read_text())
IR_VARIANT = dict(inner_bn=True, conv_shortcut=True, se_prelu=True, zero_init_residual=True)
LAYOUTS = {
    **{f"ir_{depth}": dict(type="iresnet", depth=depth) for depth in (50, 100, 152)},
    **{f"ir_se_{depth}": dict(type="iresnet", depth=depth, se=True) for depth in (50, 100, 152)},
    **{f"ir_se_{depth}_variant": dict(type="iresnet", depth=depth, se=True, **IR_VARIANT) for depth in (50, 100, 152)},
    "mobilefacenet": dict(type="mobilefacenet"),
    "mobilefacenet_variant": dict(type="mobilefacenet", repeats=[2, 8, 16, 4], se=True),
    "mbfc": dict(type="mobilefacenet", repeats=[2, 8, 16, 4], passes=2),
}
SLIM = dict(type="mobilefacenet", width=0.125, repeats=[0, 1, 1, 0], embedding_dim=16, head="ArcFace")
CPU = torch.device("cpu")


def build(cfg, shape=(3, 32, 32), **keys):
    torch.manual_seed(0)
    return build_model({**cfg, **keys}, num_classes=5, in_channel=shape[0], input_shape=shape)


def idle_parameters(model, loss):
    loss.backward()
    return [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None]


@pytest.mark.parametrize("name", LAYOUTS)
def test_golden_layouts(name):
    with torch.device("meta"):
        model = build_model(LAYOUTS[name], num_classes=5)
    del model.head
    lines = [f"{key}:{'x'.join(map(str, values.shape))}" for key, values in model.state_dict().items()]
    lines = sorted(line for line in lines if "num_batches_tracked" not in line)
    found = {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "tensors": len(lines),
        "sha256": hashlib.sha256("\n".join(lines).encode()).hexdigest(),
    }
    assert RECORDED["models"][name].items() <= found.items()


def test_an_ir_se_unit_computes_what_its_layout_says():
    with torch.device("meta"):
        model = build_model(LAYOUTS["ir_se_50"], num_classes=5)
    unit, maps = model.body[0].to_empty(device=CPU).eval(), torch.randn(2, 64, 5, 5)
    unit.load_state_dict(
        {key: torch.rand(values.shape) - 0.5 * ("var" not in key) for key, values in unit.state_dict().items()}
    )
    w = unit.res_layer.state_dict()

    def bn(values, n):
        return F.batch_norm(values, *(w[f"{n}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")))

    inner = F.prelu(F.conv2d(bn(maps, 0), w["1.weight"], padding=1), w["2.weight"])
    residual = bn(F.conv2d(inner, w["3.weight"], stride=2, padding=1), 4)
    gate = F.conv2d(F.conv2d(F.adaptive_avg_pool2d(residual, 1), w["5.fc1.weight"]).relu(), w["5.fc2.weight"]).sigmoid()
    torch.testing.assert_close(unit(maps), residual * gate + maps[:, :, ::2, ::2], rtol=1e-3, atol=1e-3)


def test_the_ir_variant_starts_as_its_shortcuts_and_finds_its_stages():
    model = build(LAYOUTS["ir_se_50_variant"], (1, 32, 24), deep_supervision="pool", normalize=True)
    maps = torch.randn(2, 64, 4, 4)
    assert model.body[1](maps).equal(maps)
    assert model.stages() == {"2": (64, 16, 12), "6": (128, 8, 6), "20": (256, 4, 3), "23": (512, 2, 2)}
    assert_matches(model(torch.randn(2, 1, 32, 24)).features.norm(dim=1), [1, 1])


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 56, 46), (1, 33, 17)])
def test_mobilefacenet_takes_any_size(shape):
    model = build(SLIM, shape, se=True)
    output = model(torch.randn(3, *shape))
    assert output.features.shape == (3, 16)
    assert not idle_parameters(model, output.logits.sum())


def test_a_block_can_run_twice_with_the_same_weights():
    once, twice, maps = build(SLIM).eval().conv_3, build(SLIM, passes=2).eval().conv_3, torch.randn(2, 8, 4, 4)
    torch.testing.assert_close(once(maps), maps + once.model[0](maps))
    torch.testing.assert_close(twice(maps), once(once(maps)))


@pytest.mark.parametrize("key", ["kernel", "weight", "kernel.weight"])
def test_separate_model_and_head_files_load(key, tmp_path):
    cfg = load_config(tiny(pretrained=str(tmp_path / "model_step:9.pth")) | {"model": SLIM | {"embedding_dim": 10}})
    source = build_model(cfg["model"], num_classes=10, input_shape=(1, 8, 8))
    trunk = {f"module.{name}": values for name, values in source.state_dict().items() if name != "head.weight"}
    weight = source.head.weight.detach()  # square, so only the key says whether it is transposed
    torch.save(trunk, cfg["pretrained"], _use_new_zipfile_serialization=False)
    torch.save({key: weight.T.contiguous() if key == "kernel" else weight}, tmp_path / "head_step:9.pth")
    with closing(Experiment(cfg, CPU)) as experiment:
        torch.testing.assert_close(experiment.model.state_dict(), source.state_dict())


def test_separate_files_serve_as_a_checkpoint_with_or_without_the_head(tmp_path, warnings_logged):
    write_recordio(tmp_path / "data", classes=5, side=8)
    write_class_folders(tmp_path / "people", ["ann", "bo"], per_class=2, side=8)
    cfg = dict(data=dict(type="RecordIO", root=str(tmp_path / "data")), model=SLIM)
    source, file, inputs = build(SLIM, (3, 8, 8)), tmp_path / "model_a.pth", torch.randn(4, 3, 8, 8)
    source(inputs)  # so that its statistics are not a new model's
    kept = {name: values for name, values in source.state_dict().items() if "head" not in name and values.ndim}
    torch.save({f"module.{name}": values for name, values in kept.items()}, file)

    found, expected = ssl_toolbox.load(file, cfg).network(inputs), source.eval()(inputs)
    torch.testing.assert_close([found.features, found.logits], [expected.features, torch.zeros(4, 5)])
    assert "only its embeddings mean anything" in warnings_logged()
    pairs = dict(test=[write_verification_bin(tmp_path / "a.bin", side=8)])
    assert "a/accuracy" in ssl_toolbox.evaluate(file, cfg | {"evaluation": pairs})
    ssl_toolbox.enroll(file, tmp_path / "people", tmp_path / "bank", cfg=cfg)
    assert len(ssl_toolbox.identify(tmp_path / "bank", tmp_path / "people", cfg=cfg).rows) == 4

    torch.save({"kernel": source.head.weight.detach().T}, tmp_path / "head_a.pth")
    torch.testing.assert_close(ssl_toolbox.load(file, cfg).network(inputs).logits, expected.logits)
    with pytest.raises(CheckpointError, match="do not fit the config's model"):
        ssl_toolbox.load(file, cfg | {"model": SLIM | {"se": True}})


def test_a_head_file_that_does_not_fit_is_reported(tmp_path):
    torch.save({"linear.weight": build(SLIM).linear.weight}, tmp_path / "model_a.pth")
    torch.save({"kernel": torch.ones(16, 7)}, tmp_path / "head_a.pth")
    stored = read_pretrained(tmp_path / "model_a.pth")
    assert "and head_a.pth. Skipped for their shape: head.weight ([7, 16]" in load_pretrained(build(SLIM), *stored)
    assert "unused: kernel. To use the file's head" in load_pretrained(build(SLIM, head="Linear"), *stored)


@pytest.mark.parametrize(
    ("name", "neck", "options"),
    [
        ("mobilenetv3_small_050", "depthwise", {}),
        ("test_resnet", "flatten", {}),
        ("test_efficientnet", "pool", {}),
        ("test_vit", "flatten", {"img_size": 64}),
        ("swin_tiny_patch4_window7_224", "depthwise", dict(img_size=64, embed_dim=6, depths=[1, 1], num_heads=[1, 1])),
    ],
)
def test_a_neck_makes_a_timm_model_an_embedder(name, neck, options):
    model = build(dict(type="timm", name=name, neck=neck, embedding_dim=8, options=options), (3, 64, 64))
    output = model(torch.randn(2, 3, 64, 64))
    assert output.features.shape == (2, 8)
    assert all(part.training for part in model.modules())
    assert not idle_parameters(model, output.logits.sum())


def test_hrnet_takes_a_size_that_is_no_multiple_of_32():
    model = build(dict(type="timm", name="hrnet_w18_small", neck="depthwise", deep_supervision="pool"), (3, 56, 46))
    assert [shape[1:] for shape in model.stages().values()][-4:] == [(16, 16), (8, 8), (4, 4), (2, 2)]
    assert model(torch.randn(2, 3, 56, 46)).features.shape == (2, 512)


def test_timm_stages_are_those_that_timm_declares():
    model = build(dict(type="timm", name="test_resnet", deep_supervision="flatten"), (3, 64, 64))
    declared = [(one["num_chs"], *[64 // one["reduction"]] * 2) for one in model.trunk.feature_info]
    assert list(model.stages().values()) == declared
    assert [neck.map_bn.num_features for neck in model.branches.necks] == [shape[0] for shape in declared[-4:-1]]


@pytest.mark.parametrize(("terms", "index", "weight"), [([], 0, 0.9), (["warm"], 4, 0.1), (["warm"], 5, 0.9)])
def test_deep_supervision_adds_four_branches_to_the_fused_loss(terms, index, weight):
    model, batch = build(SLIM, deep_supervision="pool"), batch_of(torch.randn(4, 3, 32, 32), labels=[0, 1, 2, 4])
    model.branches.fusion.data = torch.tensor([0.1, 0.2, 0.3, 0.4])
    terms = [dict(type="deep_supervision", warmup_steps=5) for _ in terms]
    loss = ready_trainer(dict(type="Classifier", terms=terms), model).compute_loss(batch, None, model, Step(index, 9))

    first = model.conv2_dw(model.conv1(batch.views[0]))
    second = model.conv_3(model.conv_23(first))
    maps = [first, second, model.conv_4(model.conv_34(second))]
    parts = [*(neck(one) for neck, one in zip(model.branches.necks, maps, strict=True)), model.encode(batch.views[0])]
    fused = 0.1 * parts[0] + 0.2 * parts[1] + 0.3 * parts[2] + 0.4 * parts[3]
    heads = zip([model.head, *model.branches.heads], [fused, *parts], strict=True)
    losses = [F.cross_entropy(head(rows, batch.labels), batch.labels) for head, rows in heads]
    torch.testing.assert_close(loss["loss"], losses[0] + weight * sum(losses[1:]))
    assert not idle_parameters(model, loss["loss"])
    assert not model.branches.heads[0].weight.equal(model.head.weight)

    model.eval().branches.fusion.data = torch.tensor([1.0, 0, 0, 0])
    only_first = model.branches.necks[0](model.conv2_dw(model.conv1(batch.views[0])))
    torch.testing.assert_close(model(batch.views[0]).features, only_first)


def penalty(maps, keep=None):
    output, keep = Output(maps, maps, maps={"last_map": maps}), torch.ones(len(maps)) if keep is None else keep
    return TERMS.build("orthogonal")(Scores(output, batch_of(maps), torch.zeros(len(maps)), keep), Step(0, 1))


def test_golden_orthogonal_penalty():
    case = RECORDED["cases"]["of_penalty"]
    maps, expected = torch.tensor(case["inputs"]["feature_map"]), case["expected"]
    assert_matches(penalty(maps), expected["penalty"])
    first = (expected["lambda_max"][0] / expected["lambda_min"][0] - 1) ** 2
    assert_matches(penalty(maps, torch.tensor([True, False])), first)


@pytest.mark.parametrize(("maps", "expected"), [(torch.eye(4), 0), (torch.ones(4, 4), 999**2)])
def test_the_orthogonal_penalty_is_bounded(maps, expected):
    maps = maps.reshape(1, 4, 2, 2).requires_grad_()
    penalty(maps).backward()
    assert_matches(penalty(maps), expected)
    assert maps.grad.isfinite().all()
    assert penalty(maps * 0).isfinite()
    assert penalty(maps * torch.nan).isfinite()


def test_the_terms_keep_the_contract():
    model = "model dict(type=small_cnn, widths=[8, 16, 16], min_size=2)"
    keys = f"{model}|model deep_supervision pool|model head LearnedMargin"
    check_trainer(
        dict(type="Classifier", terms=["orthogonal"]), keys, checks=["precision", "resume", "empty_selection"]
    )


@pytest.mark.parametrize(
    "trainer",
    [
        dict(type="CoTeaching", noise_rate=0.2),
        dict(type="CoTeaching", noise_rate=0.2, share_trunk=True),
        dict(type="DivideMix", warmup_steps=1),
        dict(type="FixMatch"),
    ],
)
def test_the_terms_compose_with_other_trainers(trainer):
    model = dict(widths=[4, 8, 8], min_size=2, deep_supervision="pool", head="LearnedMargin")
    cfg = load_config(tiny(model=model, train=dict(trainer=trainer | {"terms": ["orthogonal"]})))
    with closing(Experiment(cfg, CPU)) as experiment:
        learner = Learner(experiment)
        before = {name: weight.clone() for name, weight in experiment.networks.named_parameters()}
        learner.update()
        learner.update()
    assert {"loss_orthogonal", "loss_branches", "loss_margin"} <= learner.monitor.summarize(2).means.keys()
    assert not [name for name, weight in experiment.networks.named_parameters() if weight.equal(before[name])]


@pytest.mark.parametrize(
    ("model", "term", "message"),
    [
        (dict(type="iresnet", depth=34), None, r"model\.depth: got 34"),
        (dict(type="iresnet", se_prelu=True), None, r"model\.se_prelu: .*se=True"),
        (dict(type="mobilefacenet", input_shape=[64]), None, r"model\.input_shape: .*height"),
        (dict(type="timm", name="test_resnet", neck_dropout=0.1), None, r"model\.neck_dropout"),
        (dict(type="timm", name="test_resnet", neck="pool", options={"drop_rate": 0.1}), None, r"options\.drop_rate"),
        (dict(type="mlp", deep_supervision="pool"), None, r"model\.deep_supervision: .*has 0"),
        (dict(type="mlp"), "deep_supervision", r"train\.trainer\.terms: .*model\.deep_supervision"),
        (dict(type="mlp"), "orthogonal", "gives none"),
        (dict(type="small_cnn", widths=[4]), "orthogonal", "has 4 for 64"),
    ],
)
def test_mistakes_name_the_key(model, term, message):
    cfg = tiny(train=dict(trainer=dict(type="Classifier", terms=[term] if term else []))) | {"model": model}
    with pytest.raises(ConfigError, match=message), closing(Experiment(load_config(cfg), CPU)) as experiment:
        Learner(experiment).update()


def test_a_config_and_its_checkpoint_count_as_by_hand(tmp_path, capsys):
    cfg = tiny(train=dict(total_steps=1))
    (tmp_path / "tiny.py").write_text(config_text(cfg))
    weights, products = (9 * 4 + 8) + (9 * 4 * 8 + 16), 9 * 4 * 8 * 8 + 9 * 4 * 8 * 4 * 4
    expected = dict(input_shape=[1, 8, 8], num_classes=10, backbone_parameters=weights, backbone_flops=2 * products)
    expected |= dict(parameters=weights + 90, flops=2 * (products + 80))
    for source in (["--cfg", tmp_path / "tiny.py"], ["--checkpoint", train(cfg, tmp_path / "run").out]):
        assert main(["count", *map(str, source), "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == expected
    assert main(["count", "--checkpoint", str(tmp_path / "run")]) == 0
    assert f"{expected['flops']:,}" in capsys.readouterr().out


def test_count_reads_items_that_bring_extras():
    counts = count(CLOUDS_CONFIG)
    assert (counts.input_shape, counts.num_classes) == ((16, 3), 3)


def test_mobilefacenet_costs_what_its_paper_says_and_needs_no_data():
    cfg = dict(model=dict(type="mobilefacenet", head="ArcFace"), data=dict(type="ImageFolder", root="absent"))
    counts = count(cfg, input_shape=(3, 112, 112), num_classes=100)
    assert (counts.backbone_parameters, counts.parameters) == (1_200_512, 1_200_512 + 51_200)
    assert counts.backbone_flops / 2 == pytest.approx(221e6, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give --cfg or --checkpoint"),
        ("--cfg quickstart --input-shape 1 0 8", "positive numbers"),
        ("--cfg quickstart --input-shape 5", "cannot take inputs of shape (5,)"),
        ("--checkpoint absent --num-classes 3", "Remove --num-classes"),
    ],
)
def test_count_refuses_mistakes(arguments, message, capsys):
    assert main(["count", *arguments.split()]) == 2
    assert message in capsys.readouterr().err

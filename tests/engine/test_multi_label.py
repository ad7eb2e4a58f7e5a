"""Several labels an image, from the criterion to the exported file."""

import json
import math

import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score
from support.harness import Passthrough, batch_of, leaf, learner_of, tiny

import ssl_toolbox
from ssl_toolbox import Output, Samples, Step
from ssl_toolbox.core.errors import ConfigError, DataError, UserError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.deploy.testing import evaluate
from ssl_toolbox.engine.checks.label_form import check_trainer
from ssl_toolbox.engine.logging.diagnostics import LabelDiagnostics
from ssl_toolbox.evaluation.multi_label import MultiLabel
from ssl_toolbox.losses.binary import BinaryCrossEntropy
from ssl_toolbox.losses.divergence import softened_binary_kl
from ssl_toolbox.trainers import build_trainer
from ssl_toolbox.trainers.classifier import Classifier


def log_odds(rows):
    return leaf([[math.log(p / (1 - p)) for p in row] for row in rows])


def pairs(**sections):
    return tiny(**sections | {"data": {"type": "DigitPairs", **sections.get("data", {})}})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cfg = pairs(train=dict(total_steps=2), data=dict(val_size=50))
    return ssl_toolbox.train(cfg, tmp_path_factory.mktemp("pairs") / "run")


def test_the_criterion_sums_over_the_labels_that_are_given():
    logits, targets = log_odds([[0.8, 0.4, 0.1]]), torch.tensor([[1, 0, -1]])
    assert BinaryCrossEntropy()(logits, targets).item() == pytest.approx(-math.log(0.8 * 0.6))
    weighted = BinaryCrossEntropy(pos_weight=[3, 3, 3])(logits, targets)
    assert weighted.item() == pytest.approx(-math.log(0.8**3 * 0.6))
    smoothed = BinaryCrossEntropy(label_smoothing=0.2)(logits, targets)
    assert smoothed.item() == pytest.approx(-math.log(0.8**0.9 * 0.2**0.1 * 0.6**0.9 * 0.4**0.1))


def test_the_figures_leave_out_a_label_that_no_image_has():
    logits = log_odds([[0.9, 0.2, 0.6], [0.8, 0.7, 0.1], [0.3, 0.6, 0.1], [0.1, 0.1, 0.1]]).detach()
    labels = torch.tensor([[1, 0, 0], [0, 0, 0], [1, 1, 0], [0, 0, 0]])
    rows = MultiLabel().collect(Output(logits, logits), batch_of(logits, labels=labels))
    figures = MultiLabel().compute(rows, Samples(logits, labels))
    # The first label's images rank 1st and 3rd, and the second's 2nd.
    assert figures["mAP"] == pytest.approx(100 * ((1 + 2 / 3) / 2 + 1 / 2) / 2)
    assert figures["micro_f1"] == pytest.approx(100 * f1_score(labels, logits > 0, average="micro"))
    assert figures["macro_f1"] == pytest.approx(100 * f1_score(labels, logits > 0, average="macro", labels=[0, 1]))


@pytest.mark.parametrize("options", [{}, {"skip_rejected": True}])
def test_fixmatch_thresholds_each_label_on_both_sides(options):
    trainer = build_trainer(dict(type="FixMatch", threshold=0.9, **options), num_classes=3, multi_label=True)
    weak, strong = log_odds([[0.95, 0.05, 0.7], [0.5, 0.2, 0.8]]), log_odds([[0.6, 0.3, 0.9], [0.1, 0.1, 0.1]])
    data_x, step = batch_of(log_odds([[0.5] * 3]), labels=[[1, 0, 0]]), Step(0, 1)
    losses = trainer.compute_loss(data_x, batch_of(weak, strong), Passthrough(), step)
    assert losses["loss"].item() == pytest.approx(3 * math.log(2) - math.log(0.6 * 0.7) / 2)
    assert (losses["mask_prob"], step.logged["label_mask_prob"]) == pytest.approx((1 / 2, 2 / 6))
    losses["loss"].backward()
    assert weak.grad is None


def test_diagnostics_judge_only_the_labels_that_are_guessed():
    data, step = build_dataset({"type": "DigitPairs", "num_labeled": 40}), Step(0, 1)
    guesses = data.splits["unlabeled"].truth[:2].clone()
    guesses[0, :5], guesses[1, :3] = -1, 1 - guesses[1, :3]
    step.observe(batch_of(torch.zeros(2, 1)), guesses)
    diagnostics = LabelDiagnostics(data, torch.device("cpu"), 100)
    diagnostics.record(step.observations[0])
    assert diagnostics.summarize(1)["pseudo_acc"] == pytest.approx(12 / 15)


@pytest.mark.parametrize("name", ["FlexMatch", "PseudoLabel", "MixMatch", "CoTeaching", "DivideMix", "VAT"])
def test_a_trainer_that_cannot_says_so(name):
    with pytest.raises(ConfigError, match=f"{name} needs one label an image"):
        check_trainer(build_trainer(name, num_classes=3, multi_label=True), True)


def test_a_subclass_must_declare_it_again(monkeypatch):
    monkeypatch.setitem(TRAINERS.module_dict, "Mine", type("Mine", (Classifier,), {}))
    with pytest.raises(ConfigError, match=r"Mine needs one label.*Needs\(multi_label=True\)"):
        learner_of(pairs(train=dict(trainer="Mine")))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("train.trainer.loss_x", "focal"),
        ("train.trainer.loss_u", "gce"),
        ("train.trainer.reweight", dict(type="weight_table", table=[1, 2], bin_width=1)),
        ("train.trainer.terms", [{"type": "VAT"}]),
        ("train.trainer.sampler", "dop"),
        ("train.trainer.DA", {"da_len": 2}),
        ("train.init_head_from_means", True),
        ("model.head", {"type": "ArcFace"}),
        ("evaluation.evaluator", "Classification"),
    ],
)
def test_a_part_that_cannot_says_so(key, value):
    section = cfg = pairs()
    *path, last = key.split(".")
    for name in path:
        section = section.setdefault(name, {})
    section[last] = value
    with pytest.raises(ConfigError, match="needs one label an image") as error:
        learner_of(cfg)
    assert error.value.key == key


@pytest.mark.parametrize("overrides", ["train trainer loss_x binary_cross_entropy", "evaluation evaluator MultiLabel"])
def test_parts_for_several_labels_refuse_one(overrides):
    with pytest.raises(ConfigError, match="is for multi-label data, but these images have one label"):
        learner_of(tiny(), overrides)


def test_a_run_reports_the_map_that_its_checkpoint_reproduces(run):
    assert evaluate(run.checkpoint)["mAP"] == pytest.approx(run.metrics["mAP"])
    with pytest.raises(DataError, match="the model is multi-label"):
        evaluate(run.checkpoint, overrides="data type Digits")
    with pytest.raises(UserError, match="records no dynamics"):
        ssl_toolbox.audit(run.checkpoint, method="dynamics")
    with pytest.raises(ConfigError, match="gives several labels"):
        learner_of(tiny(train=dict(trainer=dict(type="KD", teacher=str(run.checkpoint)))))


def with_constant_answer(run, probabilities, path):
    stored = torch.load(run.checkpoint)
    head = stored["ema_networks"]["model"]
    head["head.weight"].zero_()
    head["head.bias"].copy_(log_odds([probabilities]).detach()[0])
    torch.save(stored, path)
    return path


@pytest.mark.parametrize(("first", "expected"), [([0.9, 0.2, 0.6], "0;2"), ([0.1, 0.2, 0.4], "none")])
def test_predict_gives_the_labels_above_a_half(run, tmp_path, first, expected):
    checkpoint, image = with_constant_answer(run, first + [0.01] * 7, tmp_path / "a.pth.tar"), tmp_path / "a.png"
    Image.new("L", (16, 8)).save(image)
    predictor = ssl_toolbox.load(checkpoint)
    assert predictor.multi_label
    assert predictor.probabilities(image)[0, :3].tolist() == pytest.approx(first)
    assert predictor.predict(image) == [expected]
    (row,) = ssl_toolbox.predict(checkpoint, [image]).rows
    assert (row["label"], row["confidence"]) == (expected, pytest.approx(0.9 * 0.8 * 0.6 * 0.99**7, rel=1e-5))
    with pytest.raises(ConfigError, match="every label above"):
        ssl_toolbox.predict(checkpoint, [image], top=2)


def test_the_exported_file_gives_sigmoids_and_says_so(run, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    checkpoint = with_constant_answer(run, [0.9] * 10, tmp_path / "a.pth.tar")
    session = onnxruntime.InferenceSession(ssl_toolbox.export(checkpoint))
    assert json.loads(session.get_modelmeta().custom_metadata_map["multi_label"]) is True
    (probabilities,) = session.run(["probabilities"], {"input": torch.zeros(1, 8, 16, 1, dtype=torch.uint8).numpy()})
    assert probabilities[0].tolist() == pytest.approx([0.9] * 10, abs=1e-5)


def test_distillation_sums_each_labels_divergence():
    # Against a coin, a student at 0.9 is 0.5·ln(0.5/0.9) + 0.5·ln(0.5/0.1) away, and one at 0.5 not at all.
    assert softened_binary_kl(log_odds([[0.9, 0.5]]), torch.zeros(1, 2)).item() == pytest.approx(0.5108, abs=1e-4)

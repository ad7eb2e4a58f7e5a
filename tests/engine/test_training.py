import json
import math
import multiprocessing
import statistics

import pytest
import torch
from plugins import faulty  # noqa: F401
from support.formats import write_class_folders
from support.goldens import assert_matches, semicls_cases
from support.harness import tiny
from support.paths import CLOUDS_CONFIG
from torch import nn
from torchvision.transforms import InterpolationMode

import ssl_toolbox
from ssl_toolbox import ConfigError, Output, Samples, Step, TrainingError, build_dataset, load_config, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.settings import AmpSettings
from ssl_toolbox.engine.ema import Ema
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.hardware.device import with_sync_batch_norm
from ssl_toolbox.engine.hardware.precision import Precision
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.logging.monitor import Monitor
from ssl_toolbox.evaluation.classification import Classification
from ssl_toolbox.testing.contract import first_difference

CPU = torch.device("cpu")


def learner_for(cfg, overrides=""):
    return Learner(Experiment(load_config(cfg, overrides), CPU))


def flat(weights):
    return torch.cat([weight.detach().flatten() for weight in weights])


def with_terms(*terms, **train_keys):
    return tiny(train=dict(trainer=dict(type="Classifier", terms=list(terms)), **train_keys))


@pytest.mark.parametrize("case", semicls_cases("ema"))
def test_the_ema_matches_semicls(case):
    def set_state(state):
        model.load_state_dict({name: torch.tensor(values) for name, values in state.items()})

    model = nn.BatchNorm1d(2)
    set_state(case["inputs"]["initial"])
    ema = Ema(model, **case["hyperparameters"])
    for step, (state, expected) in enumerate(
        zip(case["inputs"]["model_at_each_update"], case["expected"], strict=True)
    ):
        set_state(state)
        ema.update(step)
        for name, values in expected.items():
            assert_matches(ema.module.state_dict()[name], values)


def test_ema_warmup_starts_at_a_decay_of_one_tenth():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    ema = Ema(model, 0.999, warmup=True)
    nn.init.ones_(model.weight)
    ema.update(0)
    assert float(ema.module.weight) == pytest.approx(0.9)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    overrides = "train total_steps 120|train eval_step 5|model widths [16, 32]|log tensorboard True"
    return train(
        tiny(data=dict(num_labeled=200, batch_size=32, mu=1), train=dict(trainer="Classifier")),
        tmp_path_factory.mktemp("run"),
        overrides=overrides,
    )


def test_a_run_learns_and_fills_its_folder(finished):
    names = {path.name.partition(".tfevents")[0] for path in finished.out.iterdir()}
    checkpoints = {"checkpoint.pth.tar", "checkpoint_00000115.pth.tar", "model_best.pth.tar"}
    assert names == {*checkpoints, "metrics.json", "resolved_config.py", "train.log", "events.out"}
    metrics = json.loads((finished.out / "metrics.json").read_text())
    accuracies = [entry["top1"] for entry in metrics["history"]]
    assert (metrics["step"], metrics["seed"], len(accuracies)) == (120, 1, 24)
    assert metrics["top1"] == accuracies[-1] > 50
    assert metrics["mean_of_last_20"] == pytest.approx(statistics.mean(accuracies[4:]))
    assert (metrics["best"]["top1"], metrics["best"]["chosen_on"]) == (max(accuracies), "test")
    assert "chosen on the test set" in (finished.out / "train.log").read_text()


def test_a_checkpoint_has_semicls_keys_and_loads_safely(finished):
    stored = torch.load(finished.checkpoint, weights_only=True)
    assert {"format_version", "state_dict", "ema_state_dict", "optimizer", "scheduler", "best_acc"} <= stored.keys()
    assert (stored["epoch"], stored["acc"]) == (24, finished.metrics["top1"])


def test_a_checkpoint_predicts_alone(finished, tmp_path):
    test = build_dataset({"type": "Digits"}).splits["test"]
    predictor, images = ssl_toolbox.load(finished.checkpoint), test.items[test.rows]
    guesses = predictor.predict(images)
    assert sum(int(guess) == label for guess, label in zip(guesses, test.labels, strict=True)) / 5 == pytest.approx(
        finished.metrics["top1"]
    )
    ssl_toolbox.data.transforms.base.to_pil(images[0]).convert("RGB").save(tmp_path / "digit.png")
    torch.testing.assert_close(predictor.probabilities(tmp_path / "digit.png"), predictor.probabilities(images[:1]))


def test_pretrained_starts_from_another_runs_weights(finished):
    model = learner_for(tiny(model=dict(widths=[16, 32]), pretrained=str(finished.checkpoint))).experiment.model
    stored = read_checkpoint(finished.checkpoint)["ema_state_dict"]
    assert all(weight.equal(stored[name]) for name, weight in model.named_parameters())


def test_with_validation_data_the_reported_model_is_chosen_on_it(tmp_path):
    # The loss is maximised, so the best checkpoint is an early one and not the last.
    cfg = tiny(data=dict(val_size=100), train=dict(trainer=dict(type="Flawed", flaw="unlearns"), total_steps=20))
    result = train(cfg, tmp_path, overrides="evaluation evaluator dict(type=Classification, main_metric=loss)")
    assert (result.checkpoint.name, result.metrics["best"]["step"]) == ("model_best.pth.tar", 4)
    assert result.metrics["loss"] == ssl_toolbox.evaluate(tmp_path)["loss"]
    assert result.metrics["loss"] < ssl_toolbox.evaluate(tmp_path / "checkpoint.pth.tar")["loss"]


def test_a_run_without_a_seed_records_the_one_it_drew(tmp_path):
    first = train(tiny(seed=None), tmp_path / "a")
    again = train(first.out / "resolved_config.py", tmp_path / "b")
    assert first_difference(read_checkpoint(first.out)["networks"], read_checkpoint(again.out)["networks"]) is None
    assert train(tiny(seed=None), tmp_path / "c").metrics["seed"] != first.metrics["seed"]


def test_a_non_image_plugin_beside_its_config_trains_and_needs_cfg_to_evaluate(tmp_path):
    result = train(CLOUDS_CONFIG, tmp_path, overrides="log tensorboard True")
    assert result.metrics["right"] > 0.9
    assert result.metrics["best"]["error"] == min(entry["error"] for entry in result.metrics["history"])
    assert ssl_toolbox.evaluate(tmp_path, tmp_path / "resolved_config.py")["error"] == result.metrics["error"]
    assert read_checkpoint(tmp_path)["streams"]["labeled"]["drawn"] > 60  # passes were partly filled


def test_two_classes_of_photos_train(tmp_path):
    write_class_folders(tmp_path / "photos", per_class=6)
    data = dict(type="ImageFolder", root=str(tmp_path / "photos"), image_size=16, val_size=4, batch_size=4)
    metrics = train({**tiny(), "data": data}, tmp_path / "run").metrics
    assert (metrics["top5"], metrics["split"]) == (100, "val")


def test_accuracies():
    logits = torch.tensor([[9.0, 1, 2, 3, 4, 5]] * 4 + [[0.0, 9, 0, 0, 0, 0]])
    samples, evaluator = Samples(logits, [0, 0, 0, 1, 1]), Classification()
    batch = ssl_toolbox.Batch([], samples.labels, torch.arange(5))
    figures = evaluator.compute(evaluator.collect(Output(logits, logits), batch), samples)
    assert (figures["top1"], figures["top5"], figures["balanced_accuracy"]) == (80, 80, 75)


def test_accumulating_two_half_batches_equals_one_whole():
    cfg = {**tiny(train=dict(trainer="Classifier"), data=dict(labeled_pipelines=[[]])), "model": dict(type="mlp")}
    whole, halves = learner_for(cfg), learner_for(cfg, "data batch_size 4|train accumulate 2")
    for _ in range(3):
        whole.update()
        halves.update()
    torch.testing.assert_close(flat(halves.weights), flat(whole.weights))


def test_clipping_bounds_the_update():
    learner = learner_for(tiny(optimizer=dict(type="SGD", lr=1.0)), "train clip_grad_norm 0.01")
    before = flat(learner.weights)
    learner.update()
    assert float((flat(learner.weights) - before).norm()) == pytest.approx(0.01, rel=1e-3)


def test_a_supervised_trainer_loads_no_unlabelled_data():
    assert list(learner_for(tiny(train=dict(trainer="Classifier"))).experiment.streams) == ["labeled"]


@pytest.mark.parametrize("optimizer", [dict(type="SGD", lr=0.03, momentum=0.9), dict(type="AdamW")])
def test_fp16_survives_an_overflow_on_the_first_step(optimizer):
    learner = learner_for(tiny(optimizer=optimizer), "amp dtype fp16")
    learner.precision.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, backoff_factor=2.0**-20)
    before = flat(learner.weights)
    learner.update()
    assert flat(learner.weights).equal(before)
    assert learner.precision.scaler.get_scale() == 2.0**10
    learner.update()
    assert 0 < (flat(learner.weights) - before).abs().max() < 0.1


@pytest.mark.parametrize(
    ("has", "expected"),
    [("avx2", "fp32"), ("avx512_bf16", "bf16"), ("avx512_bf16 avx512_fp16", "fp32"), ("amx_bf16 avx512_fp16", "bf16")],
)
def test_reduced_precision_is_chosen_only_where_it_is_faster(monkeypatch, has, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(has.split(), True), raising=False)
    assert Precision(AmpSettings(), CPU).name == expected


@pytest.mark.parametrize("optimizer", [dict(), dict(fused=False)])
def test_one_bad_batch_is_skipped(optimizer):
    learner = learner_for({**with_terms(dict(type="Explodes", steps=[1])), "optimizer": optimizer})
    learner.update()
    before = flat(learner.weights)
    learner.update()
    assert flat(learner.weights).equal(before)
    learner.update()
    assert flat(learner.weights).isfinite().all()
    assert learner.monitor.summarize(3).means["skipped_updates"] == 1


def test_a_loss_that_stays_non_finite_stops_the_run_and_keeps_the_good_checkpoint(tmp_path):
    with pytest.raises(TrainingError, match="'loss_explodes' has been NaN"):
        train(with_terms(dict(type="Explodes", steps=list(range(6, 40))), total_steps=40), tmp_path)
    assert read_checkpoint(tmp_path)["step"] == 4
    assert not (tmp_path / "metrics.json").exists()


def test_a_gradient_that_stays_non_finite_stops_the_run(tmp_path):
    term = dict(type="Explodes", steps=list(range(60)), in_gradient_only=True)
    with pytest.raises(TrainingError, match="the gradient"):
        train(with_terms(term, total_steps=60, eval_step=60), tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data num_labeled 1290", "data.num_labeled: .*class '8' has 124"),
        ("data num_labeled 45", "multiple of 10"),
        ("data batchsize 4", "data.batchsize: .*Did you mean 'batch_size'"),
        ("data global_batch_size 4", "Set one of them to None"),
        ("data num_classes 3", "the data has 10 classes"),
        ("model num_classes 3", "model.num_classes: the model has 3 classes"),
        ("model in_channel 3", r"model: cannot take test inputs of shape \(1, 8, 8\)"),
        ("data upipelinse [[]]", "FixMatch needs 2"),
        ("data vpipeline [Normalise]", "data.eval_pipeline.0.type: .*'Normalize'"),
        ("evaluation network peer", "no network 'peer'"),
        ("train device cuda:99", "GPU 99 is needed"),
        ("train trainer dict(type=Flawed, flaw='needs projection')", "model.proj: Flawed needs a projection"),
        ("train trainer dict(type=Flawed, flaw='needs ema')|ema use False", "ema.use: Flawed needs the EMA"),
        ("train trainer dict(type=Classifier)|ema pseudo_with_ema True", "takes no pseudo-labels"),
        ("train trainer dict(type=Flawed, flaw='no loss')", "under 'loss'"),
        ("train trainer dict(type=Flawed, flaw='', terms=[Signals])", "train.trainer.terms.0: Flawed never uses"),
        ("train trainer dict(type=Flawed, flaw='', sampler=imp)", "train.trainer.sampler: Flawed never uses"),
    ],
)
def test_parts_that_do_not_fit_are_refused_at_the_start(tmp_path, overrides, message):
    with pytest.raises(ConfigError, match=message):
        train(tiny(), tmp_path, overrides=overrides)
    assert not list(tmp_path.glob("*.tar"))


def test_gradient_norms_stay_in_fp32_under_autocast():
    model = ssl_toolbox.build_model(dict(type="mlp", hidden=[]), num_classes=2, input_shape=(2,))
    model.head.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    batch = ssl_toolbox.Batch([torch.tensor([[0.0, 20.0]])], torch.tensor([1]), torch.tensor([0]))
    with torch.autocast("cpu", torch.float16):
        norms = ssl_toolbox.build_trainer("Classifier").score(model(batch.views[0]), batch).gradient_norms
    assert float(norms) == pytest.approx(math.exp(-20), rel=0.5, abs=0)  # far below fp16's smallest number


def test_a_nan_input_does_not_poison_batch_statistics(tmp_path):
    metrics = train(tiny(train=dict(trainer=dict(type="Flawed", flaw="one bad input"))), tmp_path).metrics
    assert metrics["loss"] < 3


def test_a_crash_in_evaluation_leaves_no_worker_behind(tmp_path):
    data = dict(num_workers=1, eval_batch_size=8, eval_pipeline=[dict(type="RandomPerspective", p=0.0)])
    with pytest.raises(KeyError) as crash:
        train(tiny(data=data, evaluation=dict(evaluator="Crashes")), tmp_path)
    assert crash.traceback  # which keeps the frames, and would keep their loader, alive
    assert not multiprocessing.active_children()


def test_sync_batch_norm_keeps_timms_fused_activations():
    model = ssl_toolbox.build_model(dict(type="timm", name="test_efficientnet"), num_classes=3).eval()
    images = torch.randn(2, 3, 32, 32)
    expected = model(images).features
    converted = with_sync_batch_norm(model).eval()
    assert any(isinstance(module, nn.SyncBatchNorm) for module in converted.modules())
    torch.testing.assert_close(converted(images).features, expected)


def test_an_enum_in_a_pipeline_survives_the_checkpoint(tmp_path):
    resize = dict(type="Resize", size=12, interpolation=InterpolationMode.BICUBIC)
    result = train(tiny(data=dict(eval_pipeline=[resize])), tmp_path)
    assert ssl_toolbox.evaluate(tmp_path)["loss"] == result.metrics["loss"]


def test_a_closed_console_does_not_stop_a_run(tmp_path, monkeypatch):
    def broken_pipe(*_, **__):
        raise BrokenPipeError

    monkeypatch.setattr("tqdm.tqdm.write", broken_pipe)
    assert train(tiny(), tmp_path).metrics["step"] == 8


def test_a_log_line_averages_all_steps_since_the_last_however_many():
    monitor = Monitor(build_dataset(dict(type="Digits")), torch.device("cpu"), total_steps=3000)
    for values, mean in ((range(2501), 1250), ((4, 6), 5)):
        for value in values:
            step = Step(0, 1)
            step.log("loss", torch.tensor(float(value)))
            step.log("number", value)
            monitor.record_pass(step)
            monitor.record_update(torch.ones(()))
        assert monitor.summarize(1).means == dict(loss=mean, number=mean, grad_norm=1)

"""Trainers written for SemiCLS, through the adapter."""

import re
import runpy
from collections import Counter, OrderedDict, defaultdict

import pytest
import torch
import torch.nn.functional as F
from support.harness import tiny
from support.paths import DOCS
from support.semicls import plugins  # noqa: F401
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ssl_toolbox import TRAINERS, UserError, load_config, train
from ssl_toolbox.compat import Trainer, builder
from ssl_toolbox.compat.state import pack, unpack
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.testing import Ranks, check_trainer
from ssl_toolbox.testing.contract import first_difference

FP16 = "amp use True|amp dtype fp16"
EVERYTHING = dict(type="Everything", lambda_u=0.3, loss_x=dict(type="cross_entropy"))


def legacy(overrides="", trainer=EVERYTHING):
    return load_config(tiny(train=dict(trainer=trainer)) | {"model": dict(type="ViewNet")}, overrides)


def learner_of(cfg, scale=None):
    learner = Learner(Experiment(cfg, torch.device("cpu")))
    if scale:
        learner.precision.scaler = torch.amp.GradScaler("cpu", init_scale=scale)
    return learner


def weights_of(learner):
    return torch.cat([weight.detach().flatten() for weight in learner.weights])


def change(cfg, steps=1, scale=None):
    learner = learner_of(cfg, scale)
    before = weights_of(learner)
    for _ in range(steps):
        learner.update()
    return weights_of(learner) - before


@pytest.fixture
def documented(tmp_path):
    page = (DOCS / "guides/semicls.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        (tmp_path / "plugin.py").write_text(code)
        runpy.run_path(str(tmp_path / "plugin.py"))
    yield
    del TRAINERS.module_dict["OldFixMatch"], TRAINERS.module_dict["NewFixMatch"]


@pytest.mark.usefixtures("documented")
@pytest.mark.parametrize("overrides", ["", "train accumulate 2|train clip_grad_norm 0.5", FP16])
def test_the_documented_trainers_learn_what_our_fixmatch_does(tmp_path, overrides):
    results = {}
    for name in ("FixMatch", "OldFixMatch", "NewFixMatch"):
        trainer = dict(type=name, threshold=0.125, lambda_u=2.0, loss_x=dict(type="cross_entropy"))
        train(tiny(train=dict(trainer=trainer)), tmp_path / name, overrides=overrides)
        figures = re.findall(r"(?:loss_u|pseudo_acc) (\S+)", (tmp_path / name / "train.log").read_text())
        results[name] = read_checkpoint(tmp_path / name)["networks"], [float(figure) for figure in figures]
    assert any(results["FixMatch"][1])
    torch.testing.assert_close(results["OldFixMatch"], results["FixMatch"])
    torch.testing.assert_close(results["NewFixMatch"], results["FixMatch"])


def test_it_gets_its_position_and_its_figures_are_logged(tmp_path):
    train(legacy("log tensorboard True|train eval_step 3|train total_steps 5"), tmp_path)
    checkpoint = read_checkpoint(tmp_path)
    info = unpack(checkpoint["trainer"]["_extra_state"]["task_specific_info"], "cpu")
    assert info["calls"] == [(epoch, step, False, 0.9) for epoch, step in [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]]
    events = EventAccumulator(str(tmp_path)).Reload()
    assert events.Tags()["histograms"] == ["train/guesses"]
    assert 0 < events.Scalars("train/rate")[0].value <= 0.03
    assert any(event.value for event in events.Scalars("train/pseudo_acc"))
    assert list(checkpoint["trainer"]["_extra_state"]["attributes"]) == ["recent"]
    assert len(checkpoint["optimizer"]["state"]) == 10  # the spare layer got no gradient, and so no decay


@pytest.mark.parametrize("use_scaler", [True, False])
def test_fp16_gives_the_fp32_update_and_skips_overflows(use_scaler):
    cfg, exact = legacy(f"{FP16}|train trainer use_scaler {use_scaler}"), change(legacy())
    assert (change(cfg, scale=1024.0) - exact).norm() < 0.02 * exact.norm()
    learner = learner_of(cfg, scale=2.0**40)
    before = weights_of(learner)
    learner.update()
    assert weights_of(learner).equal(before)
    assert learner.precision.scaler.get_scale() == 2.0**39
    assert learner.experiment.trainer.task_specific_info["calls"][0][2]


def states_after_runs(cfgs):
    states = []
    for cfg in cfgs:
        learner = learner_of(cfg)
        before = weights_of(learner)
        for _ in range(8):
            learner.update()
        info = learner.experiment.trainer.task_specific_info
        states.append((learner.experiment.model.state_dict(), weights_of(learner) - before, info["prior"]))
    return states


def test_ranks_end_identical_with_and_without_the_scaler():
    variants = ["", "train accumulate 2", FP16, f"{FP16}|train trainer use_scaler False"]
    with Ranks(2, states_after_runs, [legacy(overrides) for overrides in variants]) as ranks:
        for (state, moved, prior), (other_state, _, other_prior) in zip(*ranks.results(), strict=True):
            assert first_difference(state, other_state) is None
            assert 0 < moved.norm() < torch.inf
            assert not prior.equal(other_prior)  # they did see different images


def whole_and_resumed(cfg, folder):
    train(cfg, folder / "whole")
    train(cfg, folder / "resumed", resume=folder / "whole/checkpoint_00000004.pth.tar")


def test_each_rank_resumes_exactly(tmp_path):
    with Ranks(2, whole_and_resumed, legacy(FP16), tmp_path) as ranks:
        ranks.results()
    whole, resumed = read_checkpoint(tmp_path / "whole"), read_checkpoint(tmp_path / "resumed")
    for part in ("networks", "ema_networks", "trainer", "trainer_by_rank", "scaler"):
        assert first_difference(whole[part], resumed[part]) is None


@pytest.mark.parametrize(
    ("keeps", "named"), [("data", []), ("added", ["criterion"]), ("replaced", ["loss_x"]), ("helper", ["tally"])]
)
def test_a_trainer_that_sets_itself_up_late_resumes(tmp_path, keeps, named):
    cfg = legacy("", dict(type="Lazy", keeps=keeps))
    whole_and_resumed(cfg, tmp_path)
    whole, resumed = read_checkpoint(tmp_path / "whole"), read_checkpoint(tmp_path / "resumed")
    assert first_difference(whole["networks"], resumed["networks"]) is None
    for run in ("whole", "resumed"):
        assert re.findall(r"self\.(\w+)", (tmp_path / run / "train.log").read_text()) == named


def test_kinds_of_dict_come_back_as_they_were():
    kept = [Counter("aab"), OrderedDict(b=1, a=2), *(defaultdict(kind, a=kind()) for kind in (int, float, list))]
    assert repr(unpack(pack(kept), "cpu")) == repr(kept)
    for refused in (defaultdict(lambda: 1), type("Mine", (dict,), {})(), type("Mine", (Counter,), {})()):
        with pytest.raises(TypeError, match=type(refused).__name__):
            pack(refused)


def test_check_trainer_takes_it():
    check_trainer(EVERYTHING, "model dict(type=ViewNet, spare=False)", checks=["resume", "precision"])


def test_a_rate_that_it_sets_applies():
    assert change(legacy(trainer=dict(type="Misbehaving", fault="none"))).any()
    assert not change(legacy(trainer=dict(type="Misbehaving", fault="zero rate")), steps=2).any()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(), "train.trainer: Faulty reads the key 'fault'"),
        (dict(fault="no backward"), "never calls backward"),
        (dict(fault="steps"), "the loop steps the optimizer"),
        (dict(fault="second order"), "create_graph"),
        (dict(fault="keeps a module"), "task_specific_info, which holds a Identity"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        train(legacy(FP16, dict(type="Misbehaving", **keys)), tmp_path)


def test_the_helpers_of_a_plugin():
    guess, labels, logits = torch.tensor([0, 1, 1]), torch.tensor([0, 1, 0]), torch.arange(6.0).view(3, 2) ** 2
    masks = [None, torch.tensor([0.0, 1, 1]), torch.zeros(3)]
    assert [float(Trainer({}).get_pseudo_acc(guess, labels, mask)) for mask in masks] == pytest.approx([2 / 3, 0.5, 0])
    weighted = builder.build(dict(type="cross_entropy", weight=[1, 3], reduction="sum"))
    expected = F.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(weighted(logits, labels), expected @ torch.tensor([1.0, 3, 1]))
    torch.testing.assert_close(builder.build(dict(type="focal", gamma=0))(logits, labels), expected.mean())

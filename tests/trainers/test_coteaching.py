import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches, identity_case
from support.harness import Passthrough, batch_of, leaf, ready_trainer, tiny

import ssl_toolbox
from ssl_toolbox import ConfigError, Output, Step, build_model
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.trainers.parts.small_loss import KeepRate, smallest


class Lookup(Passthrough):
    """Answers with the rows of `logits` that its input names."""

    def __init__(self, logits):
        super().__init__()
        self.logits = leaf(logits)

    def joint(self, views, labels=None):
        return [Output(self.logits[view], self.logits[view], network=self) for view in views]

    def classify(self, features, labels=None):
        return features

    def learnt_from(self):
        return self.logits.grad.any(1).nonzero()[:, 0].tolist()


def pair_on(inputs, cfg, **run):
    first, second = Lookup(inputs["logits1"]), Lookup(inputs["logits2"])
    trainer = ready_trainer(cfg, first, new_network=lambda: second, **run)
    return trainer, first, second, batch_of(torch.arange(len(inputs["labels"])), labels=inputs["labels"])


def golden_pair(name, **keys):
    case = identity_case(name)
    given = case["hyperparameters"]
    cfg = dict(type="CoTeaching", noise_rate=given["tau"], ramp_steps=given["ramp_steps"], schedule="growing", **keys)
    return *pair_on(case["inputs"], cfg), Step(given["step"], given["total_steps"]), case["expected"]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("coteaching_disagree", dict(candidates="disagree")),
        ("coteaching_v2", dict(candidates="disagree_or_wrong", mutual_weight=0.5, accumulate="gradients")),
    ],
)
def test_coteaching_matches_the_reference(name, keys):
    trainer, first, _, batch, step, expected = golden_pair(name, **keys)
    scores1, scores2, candidates = trainer.exchange(batch, first, step)
    for mask, key in ((candidates, "candidates"), (scores1.keep, "train_net1_on"), (scores2.keep, "train_net2_on")):
        assert mask.nonzero()[:, 0].tolist() == expected[key]
    returned = trainer.compute_loss(batch, None, first, step) | step.logged
    returned["backward_scale"] = returned.get("filled")
    for key in expected.keys() & {"keep_rate", "loss1", "loss2", "kl1", "kl2", "backward_scale"}:
        assert_matches(returned[key], expected[key])


def test_replay_waits_for_a_whole_batch_of_each_peers_selection():
    trainer, first, second, batch, step, expected = golden_pair(
        "coteaching_disagree", candidates="disagree", accumulate="replay"
    )
    passes = [trainer.compute_loss(batch, None, first, step) for _ in range(5)]  # each selects 4 of 16
    assert [float(returned["filled"]) for returned in passes] == [0, 0, 0, 1, 0]
    passes[3]["loss"].backward()
    assert (first.learnt_from(), second.learnt_from()) == (expected["train_net1_on"], expected["train_net2_on"])
    assert_matches(passes[3]["loss"], expected["loss1"] + expected["loss2"])


@pytest.mark.parametrize("keys", [dict(candidates="disagree"), dict(candidates="disagree_or_wrong", plain_steps=1)])
def test_without_candidates_or_during_plain_steps_the_whole_batch_is_used(keys):
    inputs = dict(logits1=[[2.0, 0], [0, 1], [3, 0]], logits2=[[1.0, 0], [0, 2], [1, 0]], labels=[0, 1, 1])
    trainer, first, _, batch = pair_on(inputs, dict(type="CoTeaching", noise_rate=0.3, **keys))
    trainer.compute_loss(batch, None, first, Step(0, 100))["loss"].backward()
    assert first.learnt_from() == [0, 1, 2]


def test_keep_rates():
    case = identity_case("keep_rate")
    growing, plateau = KeepRate(0.3, "growing", 100), KeepRate(0.3, "plateau", 100)
    steps = [Step(index, 500) for index in case["inputs"]["steps"]]
    assert_matches([growing([], None, step) for step in steps], case["expected"]["keep_rate"])
    assert_matches([plateau([], None, step) for step in steps], [1, 0.961, 0.7, 0.7, 0.7])
    assert growing([], None, Step(100, 100)) == 0.7  # a run no longer than its ramp
    with pytest.raises(ConfigError, match="would keep nothing"):
        KeepRate(0.5, "growing", 100)


@pytest.mark.parametrize(("size", "rate", "kept"), [(5, 0.5, 2), (7, 0.5, 4), (3, 0.01, 1)])
def test_the_kept_count_rounds_half_to_even_and_is_at_least_one(size, rate, kept):
    mask = smallest(torch.arange(size).float(), torch.ones(size, dtype=torch.bool), rate)
    assert mask.tolist() == [True] * kept + [False] * (size - kept)


def test_mutual_learning_matches_the_corrected_reference():
    case = identity_case("mutual_learning")
    trainer, first, _, batch = pair_on(case["inputs"], dict(type="MutualLearning", T=3))
    returned = trainer.compute_loss(batch, None, first, Step(0, 1))
    for key, value in case["expected"].items():
        assert_matches(returned[key], value)
    assert returned["kl2"].item() != pytest.approx(case["must_not_match"]["kl2"], abs=0.1)


def test_a_shared_trunk_gets_half_of_each_heads_gradient():
    model = build_model(dict(type="mlp", hidden=[6]), num_classes=5, input_shape=(3,))
    trainer = ready_trainer(dict(type="CoTeaching", noise_rate=0.0, share_trunk=True), model)
    batch = batch_of(torch.randn(4, 3), labels=[0, 1, 2, 3])
    weights = [model.trunk.linear1.weight, model.head.weight, trainer.peer.head.weight]
    ours = torch.autograd.grad(trainer.compute_loss(batch, None, model, Step(0, 1))["loss"], weights)
    summed = sum(F.cross_entropy(network(batch.views[0]).logits, batch.labels) for network in (model, trainer.peer))
    trunk, *heads = torch.autograd.grad(summed, weights)
    torch.testing.assert_close(ours, (trunk / 2, *heads))


def test_the_noise_rate_is_estimated_where_nothing_was_memorised():
    truth = torch.arange(5000) % 5
    labels = torch.where(torch.arange(5000) < 1500, (truth + 1) % 5, truth)
    inputs = dict(logits1=[[0.0] * 5], logits2=[[0.0] * 5], labels=labels)
    trainer, first, second, batch = pair_on(inputs, dict(type="CoTeaching", ramp_steps=1), labels=labels)
    held_out = ~trainer.keep_rate.available(batch, Step(0, 100))
    # Networks that know the truth, but have memorised every label they were trained on.
    first.logits = second.logits = leaf((5 * F.one_hot(torch.where(held_out, truth, labels))).tolist())
    for index in (50, 51):
        step, first.logits.grad = Step(index, 100), None
        trainer.compute_loss(batch, None, first, step)["loss"].backward()
        assert float(step.logged["noise_rate"]) == pytest.approx(0.3, abs=0.05)
        assert held_out[first.learnt_from()].any() == (index > 50)


def test_either_network_or_their_ensemble_is_evaluated(tmp_path):
    noise, trainer = dict(type="symmetric", rate=0.4), dict(type="CoTeaching")
    result = ssl_toolbox.train(tiny(data=dict(noise=noise, num_labeled=None), train=dict(trainer=trainer)), tmp_path)
    log = (tmp_path / "train.log").read_text()
    assert all(name in log for name in ("kept_acc", "noise_rate", "keep_rate"))
    names = ("model", "peer", "ensemble")
    model, peer, both = (ssl_toolbox.evaluate(tmp_path, overrides=f"evaluation network {n}")["loss"] for n in names)
    assert result.metrics["loss"] == model != peer
    assert both < (model + peer) / 2  # cross-entropy is convex in the logits


def test_coteaching_composes_with_dop_and_arcface(tmp_path):
    model = dict(type="mlp", hidden=[64], head=dict(type="ArcFace", s=16, m=0.2))
    trainer = dict(type="CoTeaching", noise_rate=0.1, sampler="dop")
    cfg = tiny(data=dict(num_labeled=200, batch_size=32), train=dict(trainer=trainer, total_steps=80, eval_step=80))
    assert ssl_toolbox.train(cfg | {"model": model}, tmp_path).metrics["top1"] > 80
    table = read_checkpoint(tmp_path)["streams"]["labeled"]["sampler"]["table"]
    assert ((table >= 0) & (table != torch.arange(10))).all()


def test_class_weights_do_not_decide_what_is_kept():
    weighted = dict(type="cross_entropy", weight=[1, 1, 50, 1])
    case = identity_case("coteaching_disagree")
    cfg = dict(type="CoTeaching", noise_rate=0.3, ramp_steps=100, schedule="growing", candidates="disagree")
    trainer, first, _, batch = pair_on(case["inputs"], cfg | {"loss_x": weighted}, num_classes=4)
    kept = trainer.exchange(batch, first, Step(229, 500))[0].keep
    assert kept.nonzero()[:, 0].tolist() == case["expected"]["train_net1_on"]


def test_a_sampler_that_seeks_large_gradients_is_refused():
    with pytest.raises(ConfigError, match=r"sampler: .*wrong labels"):
        ready_trainer(dict(type="CoTeaching", sampler=dict(type="imp", lag=2)))


def test_too_few_samples_a_class_to_estimate_the_rate_are_refused():
    with pytest.raises(ConfigError, match=r"train\.trainer\.noise_rate: .*only 200 samples to judge 100 classes"):
        ready_trainer("CoTeaching", labels=torch.arange(1000) % 100, num_classes=100)

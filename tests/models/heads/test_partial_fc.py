"""The sharded, sampled head, and what the engine does for any sharded parameter."""

import math
from contextlib import closing

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.harness import learner_of, tiny
from support.resuming import assert_same_end

from ssl_toolbox import HEADS, NO_LABEL, ConfigError, evaluate, export, load, train
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import made_whole, sharding
from ssl_toolbox.testing import Ranks, check_trainer, host_traffic_of_a_step

MARGINS = ["NormSoftmax", "ArcFace", "CosFace", "SineMargin", "SubCenterArcFace"]
SMALL = dict(type="CosFace", s=8, m=0.2)


def head_of(classes=11, dim=4, **keys):
    torch.manual_seed(0)
    with sharding():
        return HEADS.build(dict(type="PartialFC", **keys), in_features=dim, num_classes=classes)


def run_config(rate=0.5, head=None, trainer="Classifier", **sections):
    """Without batch statistics, dropout or augmentation, so that the number of ranks changes nothing."""
    data = dict(num_labeled=None, batch_size=None, global_batch_size=12, labeled_pipelines=[["ToTensor"]])
    cfg = tiny(
        data=data | sections.pop("data", {}), train=dict(trainer=trainer, **sections.pop("train", {})), **sections
    )
    del cfg["data"]["batch_size"]
    return cfg | dict(model=dict(type="mlp", hidden=[16], head=head or dict(type="PartialFC", margin=SMALL, rate=rate)))


def compare_with_plain_head(margin):
    rank, ranks = collectives.rank(), collectives.world_size()
    head, plain = head_of(margin=margin, rate=1), HEADS.build(margin, in_features=4, num_classes=11)
    head.load_state_dict(plain.state_dict())
    features, labels = torch.randn(12, 4, requires_grad=True), torch.randint(11, (12,))
    logits = plain(features, labels)
    expected = F.cross_entropy(logits, labels, reduction="none")
    expected.sum().backward()

    own = features.detach().chunk(ranks)[rank].requires_grad_()
    two_columns, rivals = head(own, labels.chunk(ranks)[rank])
    (losses := -two_columns.log_softmax(1)[:, 0]).sum().backward()
    torch.testing.assert_close(losses, expected.chunk(ranks)[rank])
    torch.testing.assert_close(own.grad, features.grad.chunk(ranks)[rank], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(head.weight.grad, head.rows.cut(plain.weight.grad), atol=1e-4, rtol=1e-4)
    assert rivals.equal(logits.scatter(1, labels[:, None], -math.inf).argmax(1).chunk(ranks)[rank])
    return len(head.weight)


def trained(head, start):
    """The weights and their average after some clipped steps with accumulation and reweighting."""
    trainer = dict(type="Classifier", reweight="GHM", loss_x="focal")
    cfg = run_config(head=head, trainer=trainer, train=dict(clip_grad_norm=0.5, accumulate=2), pretrained=str(start))
    learner = learner_of(cfg)
    with closing(learner.experiment):
        for _ in range(4):
            learner.update()
    with made_whole(learner.objective), made_whole(learner.ema.module):
        return learner.objective.state_dict() | learner.ema.module.state_dict(prefix="ema.")


def on_each_rank(start):
    with made_whole(head := head_of(classes=9000, dim=2)):
        initial = head.weight.detach().clone()
    sizes = {compare_with_plain_head(margin) for margin in MARGINS}
    return sizes, initial, trained(dict(type="PartialFC", margin=SMALL, rate=1), start)


@pytest.mark.parametrize("sizes", [[11], [6, 5], [4, 4, 3]], ids=len)
def test_at_rate_one_it_is_the_plain_head_on_any_number_of_ranks(sizes, tmp_path):
    start = train(run_config(head=SMALL, train=dict(total_steps=1)), tmp_path).checkpoint
    with Ranks(len(sizes), on_each_rank, start) as ranks:
        results = ranks.results()
    assert [held for held, *_ in results] == [{size} for size in sizes]
    for _, initial, weights in results:
        assert initial.equal(head_of(classes=9000, dim=2).weight)
        torch.testing.assert_close(weights, trained(SMALL, start))
    assert initial.std() == pytest.approx(0.01, rel=0.05)


def scored_classes(head, labels):
    head.zero_grad()
    logits, _ = head(torch.randn(len(labels), 4), torch.tensor(labels))
    logits.sum().backward()
    return set(head.weight.grad.any(1).nonzero().flatten().tolist())


def test_the_sample_holds_the_batchs_classes_then_the_named_ones_then_any():
    head = head_of(classes=100, margin=dict(type="NormSoftmax", s=1), rate=0.05)
    draws = [scored_classes(head, [7, 7, 99]) for _ in range(400)]
    assert all(len(draw) == 5 and {7, 99} < draw for draw in draws)
    assert len(set().union(*draws)) == 100
    head.include(torch.tensor([3, 4, NO_LABEL]))
    assert {3, 4, 7, 99} < scored_classes(head, [7, 7, 99])
    head.include(torch.arange(20, 28))
    assert scored_classes(head, [0, 1, 2, 3, 4, 5, 6, 6]) == set(range(7))


def sampled_on_each_rank():
    """Rank 0's row is of class 60 and names 3; rank 1's is of class 7 and names 99."""
    head, rank = head_of(classes=100, margin=dict(type="NormSoftmax", s=1), rate=0.04), collectives.rank()
    head.include(torch.tensor([(3, 99)[rank]]))
    with pytest.raises(ConfigError, match="has 6 classes but the data has 10"):
        learner_of(run_config(), "model num_classes 6")
    return {head.rows.start + row for row in scored_classes(head, [(60, 7)[rank]])}


def test_each_rank_scores_its_own_classes_for_the_rows_of_all():
    with Ranks(2, sampled_on_each_rank) as ranks:
        assert ranks.results() == [{3, 7}, {60, 99}]


def test_the_filter_leaves_a_conflicting_class_in_the_softmax_without_gradient():
    head = head_of(classes=3, dim=2, margin=dict(type="NormSoftmax", s=2), rate=1, filter=0.4)
    head.imprint(torch.arange(3), torch.tensor([[0.8, 0.6], [0.6, 0.8], [0.28, 0.96]]))
    logits, rivals = head(torch.tensor([[1.0, 0.0]]), torch.tensor([0]))
    assert logits[0].tolist() == pytest.approx([1.6, math.log(1 + math.exp(0.56))])
    logits.log_softmax(1)[0, 0].backward()
    assert head.weight.grad.any(1).tolist() == [True, False, True]
    assert rivals.tolist() == [2]


def test_it_keeps_the_contract_and_leaves_the_host_out():
    check_trainer("Classifier", "model head dict(type=PartialFC, rate=0.5, filter=0.9)|train total_steps 60")
    assert host_traffic_of_a_step(run_config()) == []


MINING = run_config(
    trainer=dict(type="DOPMining", images_per_identity=2, lag=1, terms=["triplet"]),
    optimizer=dict(type="AdamW", lr=0.01),
    data=dict(val_size=100),
    swa=dict(start=2, interval=2),
    amp=dict(dtype="fp16"),
)


def whole_and_resumed(folder):
    metrics = train(MINING, folder / "whole").metrics
    train(MINING, folder / "resumed", resume=folder / "whole/checkpoint_00000004.pth.tar")
    return metrics


def extended(folder):
    return train(MINING, folder / "whole", resume=True, overrides="train total_steps 10").metrics["step"]


def test_a_sharded_run_resumes_exactly_and_opens_on_any_number_of_ranks(tmp_path):
    with Ranks(2, whole_and_resumed, tmp_path) as ranks:
        metrics, _ = ranks.results()
    assert_same_end(tmp_path / "whole", tmp_path / "resumed")
    stored = read_checkpoint(tmp_path / "resumed/checkpoint.pth.tar")
    assert stored["displaced_ema"]["model.head.weight"].shape == stored["state_dict"]["head.weight"].shape == (10, 16)
    assert (stored["streams"]["labeled"]["sampler"]["table"] != torch.arange(10)).all()
    assert (stored["streams"]["labeled"]["sampler"]["table"] >= 0).sum() >= 8

    assert evaluate(tmp_path / "resumed")["loss"] == pytest.approx(metrics["loss"], abs=1e-4)
    assert load(tmp_path / "resumed").outputs([np.zeros((8, 8), np.uint8)]).logits.shape == (1, 10)
    assert export(tmp_path / "resumed").exists()
    with Ranks(3, extended, tmp_path) as ranks:
        assert ranks.results() == [10] * 3
    assert train(MINING, tmp_path / "whole", resume=True, overrides="train total_steps 12").metrics["step"] == 12


def after_one_ranks_overflow(amp):
    learner = learner_of(run_config(amp=amp))
    before, head = torch.nn.utils.parameters_to_vector(learner.weights), learner.experiment.model.head
    head.weight.register_hook(lambda gradient: gradient / (1 - collectives.rank()))
    learner.update()
    return torch.nn.utils.parameters_to_vector(learner.weights).equal(before), learner.precision.scaler.get_scale()


def with_and_without_scaling():
    return [after_one_ranks_overflow(amp) for amp in (dict(use=False), dict(dtype="fp16"))]


def test_one_shards_overflow_makes_every_rank_skip_the_step():
    with Ranks(2, with_and_without_scaling) as ranks:
        assert ranks.results() == [[(True, 1), (True, 2**15)]] * 2


@pytest.mark.parametrize("negatives", [True, False])
def test_dop_puts_the_doppelganger_among_the_negatives(negatives):
    trainer = dict(type="DOPMining", images_per_identity=12, negatives=negatives)
    learner = learner_of(run_config(rate=0.2, trainer=trainer))
    sampler = learner.experiment.streams["labeled"].sampler
    sampler.table[:] = planted = (np.arange(10) + 1) % 10
    for _ in range(8):
        learner.update()
    assert (sampler.table == planted).all() == negatives  # the one other class that is scored becomes the entry


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("train trainer FixMatch", "train.trainer.type: FixMatch needs every class's logit"),
        ("train trainer dict(type=Classifier, terms=[VAT])", "train.trainer.terms: .* needs every class's logit"),
        ("train trainer dict(type=GHM, loss_x=dict(type=cross_entropy, label_smoothing=0.1))", "trainer.loss_x"),
        ("train trainer dict(type=Classifier, loss_x=logit_adjusted)", "trainer.loss_x"),
        ("model head margin AdaCos", "margin: AdaCos needs every class's logit"),
        ("model head margin LearnedMargin", "margin: LearnedMargin needs"),
        ("model head margin Linear", "margin: Linear needs"),
    ],
)
def test_a_part_that_needs_all_logits_says_so(changes, message):
    with pytest.raises(ConfigError, match=message):
        learner_of(run_config(), changes)

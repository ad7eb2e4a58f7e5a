import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches, identity_case
from support.harness import batch_of, leaf, ready_trainer
from torch import nn

from ssl_toolbox import REWEIGHTERS, Network, Step
from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.heads.basic import ArcFace, Linear


class Net(Network):
    def __init__(self, head, *layers):
        super().__init__()
        self.trunk, self.head = nn.Sequential(*layers), head

    def embed(self, inputs):
        return self.trunk(inputs)


class Headless(Network):
    """Its input is both its features and its logits."""

    def embed(self, inputs):
        return inputs

    def classify(self, features, labels=None):
        self.last_features = features
        return features


class FirstLogit(nn.Module):
    """Half the square of the first logit, whose size is then the gradient norm."""

    def forward(self, logits, labels):
        return logits[:, 0].square() / 2


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


def scores_with(norms, keep=None):
    norms = torch.as_tensor(norms, dtype=torch.float32)
    scores = Scores(None, None, norms, torch.ones(len(norms), dtype=torch.bool) if keep is None else torch.tensor(keep))
    scores.gradient_norms = norms
    return scores


def shares(reweighter, norms, keep=None):
    weights = reweighter(scores_with(norms, keep), Step(0, 1))
    return weights / weights.sum()


def ghm(**keys):
    return REWEIGHTERS.build(dict(type="GHM", **keys))


def loss_of(trainer, network, batch, step=None):
    return trainer.compute_loss(batch, None, network, step or Step(0, 1))["loss"]


def test_embedding_gradient_norms_golden():
    case = identity_case("embedding_grad_norm")
    network = Net(ArcFace(8, 6, **case["hyperparameters"]))
    network.head.weight.data = torch.tensor(case["inputs"]["class_weights"])
    batch = batch_of(torch.tensor(case["inputs"]["embeddings"]), labels=case["inputs"]["labels"])
    scores = ready_trainer("Classifier").score(network(batch.views[0], batch.labels), batch)
    assert_matches(scores.gradient_norms, case["expected"]["grad_norms"])
    assert network.head.weight.grad is None


@pytest.mark.parametrize("name", ["ghm_3_batches", "ghm_overflow"])
def test_ghm_golden(name):
    case = identity_case(name)
    reweighter = ghm(**case["hyperparameters"])
    for norms, expected in zip(case["inputs"]["grad_norms"], case["expected"]["steps"], strict=True):
        weights = shares(reweighter, norms)
        assert_matches(weights, expected["weights"])
        assert_matches(reweighter.counts, expected["bin_ema"])
    if name == "ghm_overflow":
        assert not np.allclose(weights, case["must_not_match"]["weights"], atol=1e-3)


@pytest.mark.parametrize("scale", [1e-12, 0.03, 1e9])
def test_adaptive_bins_ignore_the_scale(scale):
    plain, scaled = ghm(), ghm()
    for norms in torch.rand(20, 32) ** 3:
        weights = shares(plain, norms)
        torch.testing.assert_close(shares(scaled, norms * scale), weights)
        assert weights.max() > 2 * weights.min()


def test_adaptive_bins_follow_shrinking_norms_and_shrug_off_a_spike():
    reweighter = ghm(bins=2, momentum=0)
    for scale in [1] + [1e-3] * 60 + [1e-1]:
        shares(reweighter, torch.tensor([0.1, 0.1, 0.1, 1]) * scale)
    assert_matches(shares(reweighter, [1e-4, 1e-4, 1e-4, 1e-3]), [1 / 6, 1 / 6, 1 / 6, 1 / 2])


def test_a_late_outlier_cannot_take_the_batch():
    limited, unlimited = ghm(), ghm(max_ratio=math.inf)
    for norms in [[1.0] + [1e-6] * 127] * 30:
        weights, unlimited_weights = shares(limited, norms), shares(unlimited, norms)
    assert_matches(unlimited_weights[0], 0.5)
    assert_matches(weights[0], 10 / 137)


@pytest.mark.parametrize("bin_width", [None, 1])
@pytest.mark.parametrize(("norm", "kept"), [(50.0, False), (math.nan, True), (math.inf, True)])
def test_ghm_leaves_out_dropped_and_broken_samples(bin_width, norm, kept):
    tested, clean = ghm(bin_width=bin_width), ghm(bin_width=bin_width)
    weights = shares(tested, [norm, 0.1, 0.2, 3], [kept, True, True, True])
    shares(clean, [0.1, 0.2, 3])
    assert_matches(weights, [0, 0.25, 0.25, 0.5])
    torch.testing.assert_close(tested.state_dict(), clean.state_dict())


@pytest.mark.parametrize("earlier_steps", [0, 1])
def test_an_empty_selection_is_a_zero_that_changes_nothing(earlier_steps):
    trainer, logits = ready_trainer("GHM"), torch.randn(4, 5, requires_grad=True)
    batch = batch_of(logits, labels=[0, 1, 2, 3])
    for _ in range(earlier_steps):
        loss_of(trainer, Headless(), batch)
    before = copy.deepcopy(trainer.state_dict())
    loss = trainer.supervised_loss(Headless()(logits), batch, Step(0, 1), torch.zeros(4, dtype=torch.bool))
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()
    torch.testing.assert_close(trainer.state_dict(), before)


def test_zero_norms_weigh_the_same():
    assert_matches(shares(ghm(), [0, 0, 0, 0]), [0.25] * 4)


def test_a_rank_gets_the_state_and_weights_of_one_process():
    whole, rank = ghm(bins=3), ghm(bins=3)
    expected = whole(scores_with([0.5, 1.5, 0.2, 0.3, 3.0]), Step(0, 1))
    step, other_rank = Step(0, 1), iter([torch.tensor(3.0), torch.tensor([[2.0, 0, 1]])])
    step.gather = lambda own: (torch.cat if own.ndim else torch.stack)([own, next(other_rank)])
    torch.testing.assert_close(rank(scores_with([0.5, 1.5]), step), expected[:2])
    torch.testing.assert_close(rank.state_dict(), whole.state_dict())


def test_the_ghm_trainer_passes_its_keys_on_and_holds_weights_constant():
    trainer, logits = ready_trainer(dict(type="GHM", bin_width=2, loss_x=FirstLogit())), leaf([[1.0], [1.5], [3.0]])
    loss_of(trainer, Headless(), batch_of(logits, labels=[0, 0, 0])).backward()
    assert_matches(logits.grad[:, 0], [1 / 4, 1.5 / 4, 3 / 2])
    with pytest.raises(ConfigError, match=r"trainer\.reweight: GHM is a reweighting"):
        ready_trainer(dict(type="GHM", reweight="GHM"))


@pytest.mark.parametrize("form", ["list", "column.txt", "row.csv", "array.npy"])
def test_weight_table_golden(form, tmp_path):
    case, file = identity_case("weight_table"), tmp_path / form
    table = case["inputs"]["table"]
    if form.endswith("npy"):
        np.save(file, table)
    else:
        file.write_text((", " if form.endswith("csv") else "\n").join(map(str, table)))
    keys = dict(type="weight_table", table=table if form == "list" else str(file), **case["hyperparameters"])
    assert_matches(shares(REWEIGHTERS.build(keys), case["inputs"]["grad_norms"]), case["expected"]["weights"], 1e-7)


def test_weight_table_edges():
    reweighter = REWEIGHTERS.build(dict(type="weight_table", table=[0, 1, 3], bin_width=1, first_edge=5))
    assert_matches(shares(reweighter, [0, 5, 6, 6.1, math.nan, math.inf]), [0, 0, 0.25, 0.75, 0, 0])
    assert_matches(shares(reweighter, [1, 2]), [0.5, 0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "cannot read"), ("1\nx", "cannot read"), ("", "no weight"), ("1 -2", "holds -2"), ("1 2\n3 4", "shape")],
)
def test_bad_weight_tables(text, message, tmp_path):
    if text is not None:
        (tmp_path / "table.txt").write_text(text)
    with pytest.raises(ConfigError, match=f"table: .*{message}"):
        REWEIGHTERS.build(dict(type="weight_table", table=str(tmp_path / "table.txt"), bin_width=1))


def sampler_at(tau, **keys):
    trainer = ready_trainer(dict(type="ImportanceSampling", **keys))
    trainer.tau.fill_(tau)
    return trainer


def test_importance_sampling_golden(monkeypatch):
    case = identity_case("importance_sampling")
    given, expected = case["inputs"], case["expected"]
    trainer = sampler_at(given["tau_before"], threshold=1, uniform_share=0, loss_x=FirstLogit())
    norms, drawn = torch.tensor(given["grad_norms"]), torch.tensor(given["drawn"])
    monkeypatch.setattr(torch, "multinomial", lambda *_, **__: drawn)
    network = Headless()
    loss = loss_of(trainer, network, batch_of(norms[:, None], labels=[0] * 8))
    weights = 4 * torch.autograd.grad(loss, network.last_features)[0][:, 0] / norms[drawn]
    assert_matches(weights, expected["weights"])
    assert not np.allclose(weights, case["must_not_match"]["weights"], atol=1e-3)
    assert_matches(trainer.tau, expected["tau_after"])


@pytest.mark.parametrize("uniform_share", [0, 0.5])
def test_importance_sampling_is_unbiased(uniform_share):
    trainer, pool = (
        sampler_at(2, threshold=0, uniform_share=uniform_share, loss_x=FirstLogit()),
        torch.tensor([[0.2], [0.5], [1], [4]]).repeat(10_000, 1),
    )
    loss = loss_of(trainer, Headless(), batch_of(pool.requires_grad_(), labels=[0] * 40_000))
    assert_matches(loss, (0.04 + 0.25 + 1 + 16) / 8, atol=0.06)  # 4 standard errors; unweighted it is about 4 or more


def test_ordinary_steps_take_one_batch_and_update_tau_from_all_ranks():
    trainer, step = sampler_at(1.2, loss_x=FirstLogit()), Step(0, 1)
    step.gather = lambda own: torch.cat([own, torch.zeros(2)]) if own.ndim == 1 and len(own) == 2 else own[None]
    loss = loss_of(trainer, Headless(), batch_of(leaf([[1.0], [3], [9], [9]]), labels=[0] * 4), step)
    assert_matches(loss, 2.5)
    assert_matches(trainer.tau, 0.9 * 1.2 + 0.1 * math.sqrt(4 * (1 + 9) / 16))


def test_a_pool_without_gradients_is_drawn_evenly():
    trainer = sampler_at(2, loss_x=FirstLogit())
    assert loss_of(trainer, Headless(), batch_of(leaf([[0.0]] * 4), labels=[0] * 4)) == 0
    assert_matches(trainer.tau, 1.9)


def test_scoring_leaves_no_trace_and_parts_compose():
    network, step = Net(Linear(5, 5), nn.BatchNorm1d(5)), Step(0, 1, data_u=batch_of(torch.randn(4, 5)))
    trainer = sampler_at(2, reweight="GHM", terms=["VAT"], perturb=dict(mode="gg"))
    pool = batch_of(torch.randn(16, 5), labels=torch.arange(16) % 5)
    loss = loss_of(trainer, network, pool, step)
    assert all(weight.grad is None for weight in network.parameters())
    loss.backward()
    assert all(weight.grad.abs().sum() > 0 for weight in network.parameters())
    assert network.trunk[0].num_batches_tracked == 1
    assert step.scores.batch is pool
    assert step.logged["loss_vat"] > 0
    assert trainer.reweight.counts.any()


@pytest.mark.parametrize("mode", ["g", "gg"])
@pytest.mark.parametrize("autocast", [False, True])
def test_perturbation_against_the_closed_form_for_a_linear_head(mode, autocast):
    network, labels = Net(Linear(4, 5, bias=False)), torch.tensor([0, 3, 1])
    features, weight = torch.randn(3, 4, requires_grad=True), network.head.weight
    trainer = ready_trainer(dict(type="Classifier", perturb=dict(mode=mode, weight=2)))
    with torch.autocast("cpu", torch.bfloat16, autocast):
        loss = loss_of(trainer, network, batch_of(features, labels=labels))

    slope = ((features @ weight.T).softmax(1) - F.one_hot(labels, 5)) @ weight / 3
    expected = F.cross_entropy((features + 2 * (slope if mode == "gg" else slope.detach())) @ weight.T, labels)
    torch.testing.assert_close(loss, expected)
    assert loss > F.cross_entropy(features @ weight.T, labels)
    torch.testing.assert_close(*(torch.autograd.grad(value, [features, weight]) for value in (loss, expected)))

import copy

import pytest
import torch
import torch.nn.functional as F
from support.goldens import assert_matches, identity_case
from support.harness import batch_of, ready_trainer, tiny
from torch import nn

import ssl_toolbox
from ssl_toolbox import TERMS, Network, Step
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.heads.basic import Linear


class Net(Network):
    def __init__(self, *layers, classes=3):
        super().__init__()
        self.trunk, self.head, self.seen = nn.Sequential(*layers), Linear(5, classes, bias=False), []

    def embed(self, inputs):
        features = self.trunk(inputs)
        self.seen.append((inputs.detach(), features.detach()))
        return features


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


def vat(**keys):
    return TERMS.build(dict(type="VAT", **keys))


def one_step(network, index=0, seed=0, **keys):
    """The step and the loss of the VAT trainer, always on the same data."""
    inputs = torch.randn(14, 5, generator=torch.Generator().manual_seed(1))
    step = Step(index, 10, torch.Generator().manual_seed(seed), data_u=batch_of(inputs[6:]))
    trainer = ready_trainer(dict(type="VAT", **keys), network, num_classes=3)
    return step, trainer.compute_loss(batch_of(inputs[:6], labels=[0, 1, 2] * 2), step.data_u, network, step)["loss"]


def test_golden():
    case, network = identity_case("vat"), Net()
    given = {name: torch.tensor(values) for name, values in case["inputs"].items()}
    network.head.weight.data = given["weight"]
    loss = vat(**case["hyperparameters"]).loss_from(given["initial_direction"], network, given["x"])
    assert_matches(loss, case["expected"]["loss"])


@pytest.mark.parametrize("margin", [0, 70])
def test_two_classes_are_nudged_across_their_boundary_however_confident(margin):
    network = Net(classes=2)
    normal = (network.head.weight[0] - network.head.weight[1]).detach()
    inputs = torch.randn(4, 5) + margin * normal / normal.square().sum()
    vat(eps=2).loss_from(torch.randn(4, 5), network, inputs)
    assert_matches(((network.seen[-1][0] - inputs) @ F.normalize(normal, dim=0)).abs(), [2.0] * 4, atol=1e-3)


def test_only_the_nudged_pass_reaches_the_parameters():
    network, inputs = Net(), torch.randn(4, 5)
    loss = vat(eps=2).loss_from(torch.randn(4, 5), network, inputs)
    assert network.head.weight.grad is None
    loss.backward()
    weight, nudged = network.head.weight.detach(), network.seen[-1][0]
    expected = ((nudged @ weight.T).softmax(1) - (inputs @ weight.T).softmax(1)).T @ nudged / 4
    torch.testing.assert_close(network.head.weight.grad, expected)


def test_flat_predictions_give_no_nan():
    network = Net()
    nn.init.zeros_(network.head.weight)
    loss = vat().loss_from(torch.randn(4, 5), network, torch.randn(4, 5))
    loss.backward()
    assert loss == 0
    assert network.head.weight.grad.isfinite().all()


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.SyncBatchNorm])
def test_statistics_come_from_the_labelled_pass_alone(norm):
    network = Net(norm(5))
    twin = copy.deepcopy(network)
    one_step(network)[1].backward()
    twin(network.seen[0][0])
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert network.trunk[0].track_running_stats


def test_sync_batch_norm_always_gets_statistics_as_its_gpu_kernel_needs_in_half_precision(monkeypatch):
    given, batch_norm = [], F.batch_norm
    monkeypatch.setattr(F, "batch_norm", lambda *arguments: (given.append(arguments[1]), batch_norm(*arguments))[1])
    one_step(Net(nn.SyncBatchNorm(5)))
    assert [mean is not None for mean in given] == [True] * 4


def test_its_passes_share_a_dropout_mask_that_later_passes_do_not():
    network = Net(nn.Dropout(0.5))
    step, _ = one_step(network, iterations=2)
    network(step.data_u.views[0])
    _, *own, later = [features == 0 for _, features in network.seen]
    assert len(own) == 4
    assert all(mask.equal(own[0]) for mask in own)
    assert not later.equal(own[0])


def test_autocast_leaves_the_direction_as_it_is():
    network = Net(nn.Linear(5, 5), nn.Tanh())
    one_step(network)
    nudged = network.seen[-1][0]
    with torch.autocast("cpu", torch.bfloat16):
        one_step(network)
    assert network.seen[-1][0].equal(nudged)
    assert network.seen[-1][1].dtype == torch.bfloat16


def test_it_reads_unlabelled_data_and_the_steps_generator():
    network = Net()
    first, again, other = (one_step(network, seed=seed, eps=0.5)[0] for seed in (0, 0, 1))
    assert first.logged["loss_vat"] == again.logged["loss_vat"] != other.logged["loss_vat"]
    assert_matches((network.seen[-1][0] - other.data_u.views[0]).norm(dim=1), [0.5] * 8)


def test_start_and_weight():
    network = Net()
    (before, plain), (after, total) = (one_step(network, index, start=0.3, weight=2) for index in (2, 3))
    assert before.logged["loss_vat"] == 0 < after.logged["loss_vat"]
    torch.testing.assert_close(total, plain + 2 * after.logged["loss_vat"])


def test_a_late_start_passes_the_engines_check_for_unused_parts(tmp_path):
    trainer = dict(type="Classifier", terms=[dict(type="VAT", start=0.5)])
    ssl_toolbox.train(tiny(train=dict(trainer=trainer)), out=tmp_path)
    assert "loss_vat" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        (dict(type="VAT", xi=1e-6), r"trainer\.xi.*0\.1"),
        (dict(type="FixMatch", terms=[dict(type="VAT", xi=1e-6)]), r"terms\.0\.xi.*0\.1"),
        (dict(type="VAT", terms=["VAT"]), "adds its own term"),
    ],
)
def test_bad_keys(trainer, message):
    with pytest.raises(ConfigError, match=message):
        ready_trainer(trainer)

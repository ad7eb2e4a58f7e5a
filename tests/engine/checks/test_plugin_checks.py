"""The common mistakes of a plugin either work, or are named with their remedy."""

import pytest
import torch
import torch.nn.functional as F
from support.harness import learner_of, tiny
from support.resuming import assert_same_end
from torch import nn

from ssl_toolbox import (
    DATASETS,
    TRAINERS,
    ConfigError,
    Needs,
    Samples,
    Source,
    Trainer,
    UserError,
    build_dataset,
    build_model,
    evaluate,
    frozen_statistics,
    load,
    train,
)
from ssl_toolbox.core.checkpoint import read_checkpoint


def plain_loss(data_x, model):
    return F.cross_entropy(model(data_x.views[0]).logits, data_x.labels)


@pytest.fixture
def config_with(monkeypatch):
    """The tiny run, under a trainer with the given members. `loss` takes what `compute_loss` takes."""

    def config(loss=None, data=None, **members):
        def compute_loss(self, data_x, data_u, model, step):
            return {"loss": loss(self, data_x, data_u, model, step) if loss else plain_loss(data_x, model)}

        plugin = type("Plugin", (Trainer,), {"compute_loss": compute_loss, "__module__": __name__, **members})
        monkeypatch.setitem(TRAINERS.module_dict, "Plugin", plugin)
        return tiny(train=dict(trainer="Plugin"), data=data or {})

    return config


def test_a_sound_plugin_draws_no_warning(config_with, tmp_path, warnings_logged):
    def with_inner_gradient(self, data_x, data_u, model, step):
        loss = plain_loss(data_x, model)
        torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
        return loss

    train(config_with(with_inner_gradient), tmp_path)
    assert "Plugin" not in warnings_logged()


def test_backward_on_the_returned_loss_is_one_message(config_with, tmp_path):
    def loss(self, data_x, data_u, model, step):
        (value := plain_loss(data_x, model)).backward()
        return value

    with pytest.raises(ConfigError, match=r"Plugin\.compute_loss has run a backward pass itself.* leave backward"):
        train(config_with(loss), tmp_path)


def test_a_backward_of_its_own_is_refused_where_it_would_be_wrong(config_with, tmp_path):
    def loss(self, data_x, data_u, model, step):
        (value := plain_loss(data_x, model)).backward()
        return value.detach()

    assert train(config_with(loss), tmp_path).metrics["step"] == 8
    with pytest.raises(ConfigError, match=r"Plugin\.compute_loss calls backward itself"):
        train(config_with(loss), tmp_path / "other", overrides="train accumulate 2")


@pytest.mark.parametrize("cut", [torch.Tensor.detach, lambda loss: torch.tensor(loss.item(), requires_grad=True)])
def test_a_loss_that_reaches_no_weight_is_refused(cut, config_with, tmp_path):
    with pytest.raises(ConfigError, match="has reached a weight in 5 steps, so nothing is learnt"):
        train(config_with(lambda self, data_x, data_u, model, step: cut(plain_loss(data_x, model))), tmp_path)


def test_an_optimizer_on_the_trainer_resumes_exactly(config_with, tmp_path):
    def setup(self, model, run):
        self.register_buffer("scale", torch.ones(()))
        self.inner = torch.optim.Adam([self.scale], lr=0.1)
        self.schedules = [torch.optim.lr_scheduler.StepLR(self.inner, 3, 0.5)]

    def loss(self, data_x, data_u, model, step):
        self.scale.grad = (value := plain_loss(data_x, model)).detach() - 2.3
        self.inner.step()
        self.schedules[0].step()
        return value * self.scale.clone()

    cfg = config_with(loss, setup=setup)
    train(cfg, tmp_path / "whole")
    train(cfg, tmp_path / "resumed", resume=tmp_path / "whole/checkpoint_00000004.pth.tar")
    assert_same_end(tmp_path / "whole", tmp_path / "resumed")


def test_an_optimizer_that_is_made_late_is_named_on_resuming(config_with, tmp_path, warnings_logged):
    def loss(self, data_x, data_u, model, step):
        self.late = getattr(self, "late", None) or torch.optim.Adam(model.parameters())
        return plain_loss(data_x, model)

    train(cfg := config_with(loss), tmp_path)
    train(cfg, tmp_path, resume=True, overrides="train total_steps 9")
    assert "The trainer's late starts anew" in warnings_logged()


def test_a_model_changed_in_setup_is_refused(config_with):
    with pytest.raises(ConfigError, match=r"Plugin\.setup has changed the model \(spare"):
        learner_of(config_with(setup=lambda self, model, run: model.add_module("spare", nn.Linear(2, 2))))


def test_a_network_of_another_shape_matters_only_if_it_is_reported(config_with, tmp_path):
    def setup(self, model, run):
        self.other = build_model("mlp", num_classes=10, input_shape=(1, 8, 8))

    members = dict(setup=setup, networks=lambda self, model: {"model": model, "other": self.other})
    result = train(config_with(**members), tmp_path)
    assert evaluate(tmp_path)["top1"] == result.metrics["top1"]
    with pytest.raises(ConfigError, match=r"Plugin\.networks gives 'other' another shape"):
        learner_of(config_with(**members, reported="other"))


def unpacks_two(self, data_x, data_u, model, step):
    weak, strong = data_u.views
    return (weak + strong).sum()


@pytest.mark.parametrize("loss", [unpacks_two, lambda self, data_x, data_u, model, step: data_u.views[1].sum()])
@pytest.mark.parametrize("declared", [0, 1])
def test_an_undeclared_view_names_the_needs(loss, declared, config_with, tmp_path):
    with pytest.raises(ConfigError, match=rf"test_plugin_checks\.py, line \d+.* {declared} unlabelled view.* Needs\("):
        train(config_with(loss, needs=Needs(unlabeled_views=declared)), tmp_path)


def test_a_loop_over_undeclared_views_is_refused(config_with, tmp_path):
    def loss(self, data_x, data_u, model, step):
        return plain_loss(data_x, model) + sum(model(view).logits.mean() for view in data_u.views)

    with pytest.raises(ConfigError, match=r"reads data_u\.views, which is empty"):
        train(config_with(loss), tmp_path)


def test_another_bug_keeps_its_own_traceback(config_with, tmp_path):
    with pytest.raises(IndexError):
        train(config_with(lambda self, data_x, data_u, model, step: [][step.index]), tmp_path)

    def unpacks_a_shape(self, data_x, data_u, model, step):
        _, _, _, _ = model(data_x.views[0]).features.shape

    with pytest.raises(ValueError, match=r"^not enough values"):
        train(config_with(unpacks_a_shape), tmp_path / "other")


def test_a_plugin_may_freeze_weights_for_its_first_steps(config_with, tmp_path, warnings_logged):
    def loss(self, data_x, data_u, model, step):
        model.trunk.requires_grad_(step.index >= 4)
        return plain_loss(data_x, model)

    assert train(config_with(loss), tmp_path).metrics["step"] == 8
    assert not warnings_logged()


@pytest.mark.parametrize("targets", [None, ["angle"], []])
@pytest.mark.parametrize("hidden_by", ["split", "source"])
def test_true_targets_do_not_leak(targets, hidden_by, config_with, monkeypatch, tmp_path):
    labels = (torch.arange(100) % 10).where(torch.arange(100) < (100 if hidden_by == "split" else 40), -1)
    samples = Samples(torch.rand(100, 1, 8, 8), labels, extras={"angle": torch.rand(100)})
    DATASETS.entries()
    monkeypatch.setitem(DATASETS.module_dict, "Angles", lambda: Source(samples, list("abcdefghij"), targets=targets))

    def loss(self, data_x, data_u, model, step):
        return plain_loss(data_x, model) * data_x.extras["angle"].mean() * data_u.extras["angle"].mean()

    cfg = config_with(loss, data=dict(type="Angles"), needs=Needs(unlabeled_views=1))
    if targets != []:
        with pytest.raises(ConfigError, match="a target, which unlabelled samples lack"):
            train(cfg, tmp_path)
    else:
        train(cfg, tmp_path)


def test_a_trainer_may_not_learn_from_the_only_held_out_set(config_with, monkeypatch):
    samples = Samples(torch.rand(100, 1, 8, 8), torch.arange(100) % 10)
    DATASETS.entries()
    monkeypatch.setitem(DATASETS.module_dict, "Untested", lambda: Source(samples, list("abcdefghij")))
    with pytest.raises(ConfigError, match=r"Plugin learns from validation samples, so it needs .* a separate test set"):
        learner_of(config_with(data=dict(type="Untested", val_size=20), needs=Needs(validation=True)))


def test_a_trainer_gets_validation_batches_and_resumes_exactly(config_with, tmp_path):
    seen = []

    def loss(self, data_x, data_u, model, step):
        seen.append(step.data_val)
        return plain_loss(data_x, model) + plain_loss(step.data_val, model)

    cfg = config_with(loss, data=dict(val_size=32), needs=Needs(validation=True))
    train(cfg, tmp_path / "whole")
    held_out = build_dataset(cfg["data"], seed=1).splits["val"]
    assert sorted(torch.cat([batch.indices for batch in seen[:4]]).tolist()) == list(range(32))
    assert all(batch.labels.equal(held_out.labels[batch.indices]) for batch in seen)
    train(cfg, tmp_path / "resumed", resume=tmp_path / "whole/checkpoint_00000004.pth.tar")
    assert_same_end(tmp_path / "whole", tmp_path / "resumed")
    with pytest.raises(ConfigError, match=r"data\.val_size: Plugin needs validation samples"):
        learner_of(cfg, "data val_size None")


def test_frozen_statistics_normalise_by_the_batch_and_remember_nothing():
    norm, batch = nn.BatchNorm1d(1), torch.tensor([[2.0], [4.0]])
    with frozen_statistics(norm):
        assert norm(batch).flatten().tolist() == pytest.approx([-1, 1], abs=1e-4)
    assert norm.running_mean == 0
    norm(batch)
    assert norm.running_mean == pytest.approx(0.3)


@pytest.mark.parametrize("prefix", ["module.", "module._orig_mod."])
def test_wrapped_weights_load_everywhere(prefix, tmp_path):
    cfg = tiny(ema=dict(use=False))
    result, file = train(cfg, tmp_path / "run"), tmp_path / "wrapped.pth"
    weights = read_checkpoint(result.checkpoint)["state_dict"]
    wrapped = {prefix + name: values for name, values in weights.items()}
    for content in (wrapped, {"state_dict": wrapped, "best_acc": 0.0}):  # bare, and as SemiCLS saves them
        torch.save(content, file)
        assert evaluate(file, cfg)["loss"] == pytest.approx(result.metrics["loss"])
        assert learner_of(cfg | dict(pretrained=str(file))).experiment.model.head.weight.equal(weights["head.weight"])


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("model.pth", load),
        ("model.pth", lambda file: learner_of(tiny(pretrained=str(file)))),
        ("labels.csv", lambda file: build_dataset(dict(type="ImageList", train=file))),
        ("labels.parquet", lambda file: build_dataset(dict(type="ImageList", train=file))),
        ("features.npz", lambda file: build_dataset(dict(type="Features", train=file))),
        ("train.rec", lambda file: build_dataset(dict(type="RecordIO", root=file))),
        ("labels.pt", lambda file: build_dataset(dict(type="Digits", noise=dict(type="file", path=file)))),
        ("labels.npy", lambda file: build_dataset(dict(type="Digits", noise=dict(type="file", path=file)))),
        ("cache.npz", lambda file: learner_of(tiny(train=dict(trainer=dict(type="KD", cache=str(file)))))),
    ],
)
def test_a_git_lfs_pointer_is_called_that(name, read, tmp_path):
    (tmp_path / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n")
    with pytest.raises(UserError, match=f"{name} is a Git LFS pointer"):
        read(tmp_path / name)

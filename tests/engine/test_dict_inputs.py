"""Inputs that are dicts of tensors of varying length, from the loader to a resumed run."""

import pytest
import torch
from plugins import sequences
from support.harness import learner_of, tiny

from ssl_toolbox import (
    TRAINERS,
    Batch,
    ConfigError,
    DataError,
    Samples,
    cache_teacher,
    count,
    evaluate,
    export,
    load,
    train,
)
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.data.loading import Loader, Request
from ssl_toolbox.testing.contract import first_difference

OURS = sorted(name for name, trainer in TRAINERS.entries().items() if trainer.__module__.startswith("ssl_toolbox."))
CPU = torch.device("cpu")


def config(trainer="FixMatch", as_text=True, steps=40, **data):
    cfg = tiny(train=dict(trainer=trainer, total_steps=steps, eval_step=20), optimizer=dict(type="Adam", lr=0.05))
    return cfg | dict(data=dict(type="Sequences", as_text=as_text, num_labeled=30, batch_size=12, **data), model="Bag")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(config(), tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("name", OURS)
def test_every_trainer_learns_from_text(name, run, tmp_path):
    keys = {"KD": dict(teacher=str(run.out)), "VAT": dict(eps=0.3), "JoCoR": dict(noise_rate=0.1)}
    keys["CoTeaching"] = dict(noise_rate=0.1, candidates="disagree_or_wrong", plain_steps=38, accumulate="replay")
    trainer = dict(type=name, **keys.get(name, {}))
    assert train(config(trainer), tmp_path).metrics["top1"] > 85


@pytest.mark.parametrize("keys", [dict(terms=["ABC"]), dict(terms=["CoSSL", "DARP", "DebiasPL"], skip_rejected=True)])
def test_so_do_the_parts(keys, tmp_path):
    assert train(config(dict(type="FixMatch", **keys), as_text=False), tmp_path).metrics["top1"] > 85


@pytest.mark.parametrize("name", ["MixMatch", "ReMixMatch", "DivideMix", "ProMix"])
def test_a_collate_may_give_one_tensor_of_varying_length(name, monkeypatch, tmp_path):
    monkeypatch.setattr(
        sequences, "pad_on_the_left", lambda texts, pad=sequences.pad_on_the_left: pad(texts)["ids"].float()
    )
    monkeypatch.setattr(
        sequences.Bag, "embed", lambda self, ids, embed=sequences.Bag.embed: embed(self, {"ids": ids.long()})
    )
    assert train(config(name, steps=8), tmp_path).metrics["step"] == 8


def test_a_teachers_cache_uses_the_collate(run, tmp_path):
    cache_teacher(config(dict(type="KD", teacher=str(run.out))), tmp_path / "cache.pt")
    assert train(config(dict(type="KD", cache=str(tmp_path / "cache.pt"))), tmp_path / "student").metrics["top1"] > 85


def test_dicts_are_padded_with_zeros_and_keep_their_extras():
    items = [{"input": {"a": torch.ones(n, 2), "n": n}, "speaker": 5 + n} for n in (1, 2)]
    batch = Loader(Samples(items), [("view", [])], "labeled", CPU).load(Request(torch.tensor([0, 1])))
    assert batch.views[0]["a"].tolist() == [[[1, 1], [0, 0]], [[1, 1], [1, 1]]]
    assert (batch.views[0]["n"].tolist(), batch.extras["speaker"].tolist()) == ([1, 2], [6, 7])
    longer = Batch.concatenate(
        [batch[:1], batch.map(lambda each: each.repeat_interleave(2, 1) if each.ndim > 1 else each)]
    )
    assert longer.views[0]["a"].sum((1, 2)).tolist() == [2, 4, 8]


def test_a_joint_pass_pads_nothing_itself():
    model = sequences.Bag(3)
    views = [sequences.pad_on_the_left(texts) for texts in (["12", "3"], ["11111"], ["5", "67"])]
    for chosen in (views, views[::2]):
        for output, view in zip(model.joint(chosen), chosen, strict=True):
            torch.testing.assert_close(output.logits, model(view).logits)


def test_a_run_resumes_exactly_with_workers(tmp_path):
    whole = train(config(as_text=False), tmp_path / "whole")
    (earlier,) = whole.out.glob("checkpoint_*20.pth.tar")
    resumed = train(config(as_text=False, num_workers=1), tmp_path / "resumed", resume=earlier)
    assert not first_difference(*(read_checkpoint(each.out)["networks"] for each in (whole, resumed)))


def test_the_saved_model_is_tested_and_runs_collated_batches(run, tmp_path):
    assert evaluate(run.out, out=tmp_path)["top1"] == run.metrics["top1"]
    model = load(run.out)
    assert model.names_of(model.run(sequences.pad_on_the_left(["2222", "00"])).logits) == ["c", "a"]
    with pytest.raises(DataError, match="collate a batch yourself"):
        model.predict(["2222"])
    for source in (dict(checkpoint=run.out), dict(cfg=config())):
        with pytest.raises(ConfigError, match="needs inputs of one shape"):
            count(**source)
    with pytest.raises(ConfigError, match="needs inputs of one shape"):
        export(run.out, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("items", "collate", "message"),
    [
        (["a", "b"], None, "type str cannot be batched"),
        ([{"a": torch.ones(1)}, {"b": torch.ones(1)}], None, "type dict cannot be batched"),
        (["a", "b"], lambda texts: {"texts": texts}, "a row for each input"),
    ],
)
def test_what_cannot_be_batched_is_named(items, collate, message):
    with pytest.raises(DataError, match=message):
        Loader(Samples(items), [("view", [])], "labeled", CPU, collate=collate).example()


def test_an_image_transform_is_refused():
    with pytest.raises(DataError, match="these inputs are dicts"):
        learner_of(config(labeled_pipelines=[["RandomHorizontalFlip"]], as_text=False))

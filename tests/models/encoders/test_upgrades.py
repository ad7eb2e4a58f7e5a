"""What one version of transformers stored opens under another. Whichever is installed, some fixtures are foreign."""

import copy
import json
import pickle
import shutil

import pytest
import safetensors.torch
import torch
import transformers as hf
from support.paths import FIXTURES
from torch import nn

import ssl_toolbox
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.loading import load_config
from ssl_toolbox.core.errors import CheckpointError
from ssl_toolbox.data.dataset import build_dataset
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.teacher.keys import is_key_of, teacher_key
from ssl_toolbox.engine.teacher.network import read_teacher
from ssl_toolbox.migrations.backbones import pair_names
from ssl_toolbox.models import build_model, load_pretrained
from ssl_toolbox.models.encoders.loading import load_encoder, rebuild_encoder
from ssl_toolbox.models.encoders.weight_names import published_names
from ssl_toolbox.models.stored import stored_network

KEPT = FIXTURES / "transformers_names"
IMAGES = sorted((FIXTURES / "images/train").glob("*/*.png"))
VIT = dict(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=8, image_size=8, patch_size=4)
FAMILIES = {
    "dinov2": dict(model_type="dinov2", **VIT),
    "swiglu": dict(model_type="dinov2", use_swiglu_ffn=True, **VIT),  # one tensor as published, two in 5.27
    "vit": dict(model_type="vit", **VIT),
    "beit": dict(model_type="beit", use_mean_pooling=False, use_relative_position_bias=True, **VIT),
    "swin": dict(model_type="swin", image_size=8, patch_size=2, embed_dim=4, depths=[2], num_heads=[2], window_size=2),
}


@pytest.fixture(autouse=True)
def beside_the_fixtures(tmp_path, monkeypatch):
    for name in ("images", "transformers_names"):
        shutil.copytree(FIXTURES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)


def assert_answers_as(checkpoint, kept):
    output = ssl_toolbox.load(checkpoint).outputs(IMAGES)
    for key, values in json.loads((KEPT / kept / "expected.json").read_text()).items():
        torch.testing.assert_close(getattr(output, key), torch.tensor(values), atol=1e-3, rtol=1e-3)


def randomised(module):
    for weight in module.parameters():
        weight.data.normal_(0, 0.5)
    return module


def reverse_layers(encoder):
    """As an upgrade might: the same layers, registered in another order."""
    block = encoder.blocks[0]
    block._modules = dict(reversed(block._modules.items()))


@pytest.mark.parametrize("kept", ["dinov2-5.17", "dinov2-5.27"])
def test_a_released_fit_predicts_as_it_did(kept):
    assert_answers_as(KEPT / kept, kept)


@pytest.mark.parametrize("kept", ["vit-5.0", "vit-5.27"])
def test_a_run_resumes_with_its_averages_and_each_weights_own_moments(kept):
    out = ssl_toolbox.train(read_checkpoint(KEPT / kept)["config"], "run", resume=KEPT / kept).out
    assert_answers_as(out / "checkpoint.pth.tar", kept)
    stored = read_checkpoint(out / "checkpoint.pth.tar")
    assert stored["versions"]["transformers"] == hf.__version__
    for state in (stored["state_dict"], stored["ema_state_dict"]):
        assert "encoder.model.encoder.layer.0.attention.attention.query.weight" in state


def test_a_run_goes_on_with_the_features_that_it_began_with(monkeypatch):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", "cache")
    run = dict(
        seed=1,
        data=dict(type="ImageFolder", root="images", cache_features=True, batch_size=4),
        model=dict(type="pretrained", backbone="transformers_names/dinov2"),
        train=dict(total_steps=4, eval_step=2, trainer=dict(type="Classifier")),
        log=dict(tensorboard=False),
    )
    whole = ssl_toolbox.train(run, "whole").out
    with open("transformers_names/dinov2/preprocessor_config.json", "w") as file:
        json.dump(dict(image_mean=[0.5] * 3, image_std=[0.25] * 3, size=8), file)  # as if corrected since
    resumed = ssl_toolbox.train(run, "resumed", resume=whole / "checkpoint_00000002.pth.tar").out
    expected, found = (read_checkpoint(out / "checkpoint.pth.tar") for out in (whole, resumed))
    assert found["model_context"] == expected["model_context"]
    torch.testing.assert_close(found["state_dict"], expected["state_dict"], atol=0, rtol=0)


@pytest.mark.parametrize("kept", ["dinov2-5.17", "dinov2-5.27", "vit-5.0", "vit-5.27"])
def test_a_checkpoint_serves_as_initial_weights(kept):
    stored, images = read_checkpoint(KEPT / kept), torch.randn(2, 3, 8, 8)
    model = build_model(stored["config"]["model"], fetch_weights=False, **stored["model_context"]).eval()
    assert "Not in the file" not in load_pretrained(model, stored, kept)
    torch.testing.assert_close(model(images).logits, stored_network(stored)(images).logits)


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_are_stored_as_published_and_come_back_without_the_later_blocks(family):
    randomised(hf.AutoModel.from_config(hf.AutoConfig.for_model(**FAMILIES[family]))).save_pretrained(family)
    hf.BitImageProcessor(size=8, do_center_crop=False).save_pretrained(family)
    published, images = safetensors.torch.load_file(f"{family}/model.safetensors"), torch.randn(2, 3, 8, 8)
    encoder = load_encoder(family)
    rebuilt = rebuild_encoder(encoder.architecture)
    for each in (encoder, rebuilt):
        each.read_layers([1, 2])
        each.keep_blocks(1)
    with published_names():
        stored = encoder.state_dict()
    assert all(torch.equal(values, published[name.removeprefix("model.")]) for name, values in stored.items())
    rebuilt.load_state_dict(stored)
    assert torch.equal(rebuilt(images), encoder(images))
    assert list(encoder.state_dict()) == [f"model.{name}" for name in encoder.model.state_dict()]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda encoder: pickle.loads(pickle.dumps(encoder))])
def test_a_copy_converts_for_itself(duplicate):
    encoder = load_encoder(KEPT / "dinov2")
    twin = randomised(duplicate(encoder))
    with published_names():
        twin.load_state_dict(encoder.state_dict())
    assert twin.fingerprint() == encoder.fingerprint()


def test_layers_that_an_adapter_wraps_are_converted_too():
    def wrapped():
        encoder = load_encoder(KEPT / "vit")
        for layer in list(encoder.modules()):
            for name, child in layer.named_children():
                if isinstance(child, nn.Linear):
                    setattr(layer, name, nn.Sequential())
                    getattr(layer, name).add_module("base_layer", child)
        return randomised(encoder)

    encoder, other, images = wrapped(), wrapped(), torch.randn(2, 3, 8, 8)
    with published_names():
        stored = encoder.state_dict()
    assert "model.encoder.layer.0.attention.attention.key.base_layer.weight" in stored
    other.load_state_dict(stored)
    assert torch.equal(other(images), encoder(images))


def test_unknown_names_are_paired_by_block_kind_and_order_or_not_at_all():
    strays = {"b.0.q.weight": (4, 4), "b.0.ln.weight": (4,), "b.0.k.weight": (4, 4), "b.1.q.weight": (4, 4)}
    missing = {"x.0.norm.weight": (4,), "x.0.query.weight": (4, 4), "x.0.key.weight": (4, 4)}
    assert pair_names(strays, missing) == {
        "b.0.q.weight": "x.0.query.weight",
        "b.0.k.weight": "x.0.key.weight",
        "b.0.ln.weight": "x.0.norm.weight",
    }
    assert pair_names(strays, missing | {"x.0.scale.gamma": (4,)}) == {}
    prefixed = {f"tower.{name}": shape for name, shape in reversed(strays.items())}
    assert pair_names(strays, prefixed) == {name: f"tower.{name}" for name in strays}


def test_a_failure_to_load_names_the_versions():
    stored = read_checkpoint(KEPT / "vit-5.0")
    stored["model_context"]["architecture"]["config"]["num_hidden_layers"] = 3
    stored["versions"] = {"transformers": "9.1"}
    with pytest.raises(CheckpointError, match=f"do not fit.*transformers 9.1.*transformers {hf.__version__}"):
        stored_network(stored)
    stored["model_context"]["architecture"]["config"]["model_type"] = "of_the_future"
    del stored["versions"]
    with pytest.raises(CheckpointError, match=f"cannot rebuild.*does not record.*transformers {hf.__version__}"):
        stored_network(stored)


def test_the_fingerprint_follows_only_what_changes_features():
    def fingerprint(**changes):
        config = json.loads((KEPT / "dinov2/config.json").read_text())
        with open("transformers_names/dinov2/config.json", "w") as file:
            json.dump(config | changes, file)
        return load_encoder("transformers_names/dinov2").fingerprint()

    original, encoder = fingerprint(), load_encoder(KEPT / "dinov2")
    assert fingerprint(a_new_key=1, drop_path_rate=0.2, transformers_version="9.1") == original
    assert len({original, fingerprint(hidden_act="relu"), fingerprint(num_attention_heads=1)}) == 3
    reverse_layers(encoder)
    assert encoder.fingerprint() == original
    first, second = (block.norm1 for block in encoder.blocks)
    first.weight, second.weight = second.weight, first.weight
    assert encoder.fingerprint() != original


def test_a_released_feature_cache_is_still_found(monkeypatch):
    encoder = load_encoder(KEPT / "dinov2")
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", "transformers_names/dinov2-5.27/cache")
    monkeypatch.setattr(encoder, "embed_crops", lambda _: pytest.fail("the cache was not used"))
    data = build_dataset(dict(type="ImageFolder", root="images/train", cache_features=True), encoder=lambda: encoder)
    assert data.splits["labeled"].items.shape == (8, 16)


def test_a_teacher_cache_outlasts_an_upgrade():
    teacher = str(KEPT / "dinov2-5.27/teacher.pth.tar")
    student = dict(seed=1, data=read_checkpoint(KEPT / "vit-5.0")["config"]["data"], model=dict(type="small_cnn"))
    trainer = dict(type="KD", teacher=teacher, cache=str(KEPT / "dinov2-5.27/teacher.npz"))
    Experiment(load_config(student | {"train": dict(trainer=trainer)}), torch.device("cpu"))

    upgraded = read_teacher(teacher, ["dark", "light"], None)
    key = teacher_key(upgraded)
    reverse_layers(upgraded.network.encoder)
    assert is_key_of(upgraded, key)
    upgraded.network.encoder.blocks[0].norm1.bias.add_(1)
    assert not is_key_of(upgraded, key)

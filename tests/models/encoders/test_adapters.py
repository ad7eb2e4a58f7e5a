"""LoRA: what it trains, what it stores, and that a stored model needs neither `peft` nor the same transformers."""

import sys

import pytest
import safetensors.torch
import timm
import torch
import transformers as hf
from support.paths import FIXTURES
from support.resuming import assert_same_end, run
from torch import nn

import ssl_toolbox
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models import build_model, load_pretrained
from ssl_toolbox.models.encoders.adapters import LoraSettings, add_adapters, with_adapters_merged
from ssl_toolbox.models.encoders.interface import TimmEncoder, encoder_of
from ssl_toolbox.models.encoders.weight_names import published_names
from ssl_toolbox.models.stored import stored_network

VIT = dict(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=8, image_size=8, patch_size=4)
FAMILIES = {
    "vit": dict(model_type="vit", **VIT),
    "swiglu": dict(model_type="dinov2", use_swiglu_ffn=True, **VIT),  # one tensor as published, two in 5.27
    "resnet": dict(model_type="resnet", embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], layer_type="basic"),
}
IMAGES = torch.randn(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def model_cfg(folder, family="vit", **keys):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(**FAMILIES[family], initializer_range=0.3)
    hf.AutoModel.from_config(config).save_pretrained(folder / family)
    hf.BitImageProcessor(image_mean=[0.5] * 3, image_std=[0.5] * 3).save_pretrained(folder / family)
    return dict(type="pretrained", backbone=str(folder / family), image_size=8, finetune="lora", **keys)


def move_adapters(module):
    for name, weight in module.named_parameters():
        if "adapters" in name:
            weight.data.normal_(0, 0.3)


def timm_encoder(name, **options):
    described = dict(image_size=32, native_size=32, mean=[0.5] * 3, std=[0.5] * 3)
    return TimmEncoder(timm.create_model(name, num_classes=0, **options), described).requires_grad_(False)


@pytest.mark.parametrize("family", FAMILIES)
def test_adapters_are_stored_by_published_names_and_merge_without_peft(tmp_path, monkeypatch, family):
    cfg = model_cfg(tmp_path, family, lora=dict(rank=2))
    model = build_model(cfg, num_classes=3).eval()
    frozen = build_model(cfg | dict(finetune=0, lora=None), num_classes=3).eval()
    assert model.vectors(IMAGES).equal(frozen.vectors(IMAGES))
    assert {name.split(".")[1] for name, each in model.named_parameters() if each.requires_grad and "enc" in name} == {
        "adapters"
    }
    move_adapters(model)
    assert not torch.allclose(model.vectors(IMAGES), frozen.vectors(IMAGES), atol=0.01)

    with published_names():
        state = model.state_dict()
    published = safetensors.torch.load_file(tmp_path / family / "model.safetensors")
    adapted = {name.split(".")[2].removeprefix("model/").replace("/", ".") for name in state if "adapters" in name}
    assert all(state[f"encoder.model.{name}"].equal(published[name]) for name in adapted)

    monkeypatch.setitem(sys.modules, "peft", None)
    context = {"num_classes": 3, **model.rebuild_context()}
    stored = dict(ema_networks=None, networks={"model": state}, reported="model", model_context=context)
    merged = stored_network(stored, {"model": cfg, "evaluation": {"network": None}})
    assert list(map(type, merged.modules())) == list(map(type, frozen.modules()))
    torch.testing.assert_close(merged(IMAGES).logits, model(IMAGES).logits, atol=1e-4, rtol=1e-4)
    with pytest.raises(ConfigError, match=r"LoRA needs peft.*\[lora\]"):
        build_model(cfg, num_classes=3)


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        # Of qkv, proj, fc1 and fc2, this block reads the first's weight without calling it.
        ("beit_base_patch16_224", dict(img_size=32, embed_dim=12, depth=1, num_heads=2), 3),
        ("convnext_atto", dict(depths=(1, 1, 1, 1), dims=(4, 4, 4, 4)), 2),  # and a depthwise convolution
    ],
)
def test_a_timm_block_gets_the_adapters_that_can_be_trained_and_merged(name, options, count):
    encoder, merged = (nn.ModuleDict({"encoder": timm_encoder(name, **options)}) for _ in range(2))
    for weight in encoder.parameters():
        weight.data.normal_(0, 0.5)
    add_adapters(encoder.encoder, LoraSettings(rank=2, blocks=1))
    assert len(encoder.encoder.adapters) == count
    move_adapters(encoder)
    merged.load_state_dict(with_adapters_merged(encoder.state_dict()))
    images = torch.randn(2, 3, 32, 32)
    features = encoder.encoder(images)
    torch.testing.assert_close(merged.encoder(images), features, atol=1e-4, rtol=1e-4)
    features.square().sum().backward()
    assert all(weight.grad.any() for weight in encoder.encoder.adapters.parameters())


def test_what_lora_cannot_do_is_refused(tmp_path):
    cfg = model_cfg(tmp_path)
    for keys, message in [
        (dict(finetune=1, lora=dict(rank=2)), "model.lora.*needs finetune='lora'"),
        (dict(lora=dict(blocks=3)), "model.lora.blocks.*has 2 blocks"),
        (dict(lora=dict(rnak=3)), "Did you mean 'rank'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            build_model(cfg | keys, num_classes=3)
    with pytest.raises(ConfigError, match="cache_features"):  # those features would never pass the adapters
        encoder_of(build_model(cfg, num_classes=3))
    standardised = timm_encoder("nf_resnet26")
    with pytest.raises(ConfigError, match="has none"):
        add_adapters(standardised, LoraSettings())


def test_peers_with_an_ema_resume_exactly_and_their_checkpoint_starts_another_run(tmp_path):
    view = [dict(type="Resize", size=(8, 8)), dict(type="Normalize", mean=[0.5] * 3, std=[0.5] * 3)]
    data = dict(type="ImageFolder", root=str(FIXTURES / "images"), batch_size=4)
    cfg = dict(
        seed=0,
        data=data | dict(labeled_pipelines=[view], eval_pipeline=view),
        model=model_cfg(tmp_path, lora=dict(rank=2)),
        train=dict(total_steps=6, eval_step=3, trainer=dict(type="CoTeaching", noise_rate=0.2, terms=["Signals"])),
        optimizer=dict(type="AdamW", lr=0.1),
        ema=dict(decay=0.5),
        log=dict(tensorboard=False),
    )
    assert run(cfg, tmp_path / "whole") == 6
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGNAL", "")
        assert run(cfg, tmp_path / "parts", signal_to_self="SIGTERM 2 0") > 128
    assert run(cfg, tmp_path / "parts") == 6
    assert_same_end(tmp_path / "whole", tmp_path / "parts")

    stored = read_checkpoint(tmp_path / "whole")
    up = next(name for name in stored["state_dict"] if name.endswith("up.weight"))
    ups = [stored[kind][network][up] for kind in ("networks", "ema_networks") for network in ("model", "peer")]
    assert len({float(each.sum()) for each in ups} - {0.0}) == 4
    expected = ssl_toolbox.load(tmp_path / "whole", cfg).network(IMAGES).logits
    for finetune in ("lora", 0):
        model = build_model(cfg["model"] | dict(finetune=finetune, lora=None), **stored["model_context"]).eval()
        assert "unused" not in load_pretrained(model, stored, "it")
        torch.testing.assert_close(model(IMAGES).logits, expected)

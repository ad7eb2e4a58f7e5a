import json
import re
import shutil
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers as hf
from huggingface_hub import errors as hub_errors
from PIL import Image
from support.harness import Payload, learner_of, tiny
from support.paths import FIXTURES
from torchvision import transforms

from ssl_toolbox.core.errors import CheckpointError, ConfigError
from ssl_toolbox.models.encoders.loading import load_encoder, rebuild_encoder, reload_encoder
from ssl_toolbox.models.initial_weights import fetching

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
VIT = dict(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16, image_size=32, patch_size=8)
TIMM_ARGUMENTS = {
    "vit_tiny_patch16_224": dict(img_size=32, patch_size=8, embed_dim=8, depth=2, num_heads=2, reg_tokens=2),
    "resnet18": dict(channels=[4, 4, 4, 6], layers=[1, 1, 2, 1]),
}
WIDTH_AND_BLOCKS = {
    "dinov2": (16, 2),
    "registers": (16, 2),
    "vit": (16, 2),
    "resnet": (6, 3),
    "clip": (8, 2),
    "poolformer": (8, 4),  # a patch embedding and a layer in each of two stages
    "vit_tiny_patch16_224": (16, 2),
    "resnet18": (6, 5),
}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """For each kind, a folder and the model that was saved into it."""
    torch.manual_seed(0)
    root = tmp_path_factory.mktemp("models")
    text = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    models = {
        "dinov2": hf.Dinov2Model(hf.Dinov2Config(**VIT)),
        "registers": hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**VIT, num_register_tokens=3)),
        "vit": hf.ViTForImageClassification(hf.ViTConfig(**VIT)),
        "resnet": hf.ResNetForImageClassification(
            hf.ResNetConfig(embedding_size=4, hidden_sizes=[4, 6], depths=[1, 2], layer_type="basic")
        ),
        "poolformer": hf.PoolFormerModel(hf.PoolFormerConfig(num_encoder_blocks=2, depths=[1, 1], hidden_sizes=[4, 8])),
        "clip": hf.CLIPModel(hf.CLIPConfig(vision_config=VIT, text_config=text, projection_dim=4)),
    }
    for kind, model in models.items():
        model.save_pretrained(root / kind)
        processor = dict(image_mean=MEAN, image_std=STD, size={"shortest_edge": 40}, crop_size={"height": 32})
        (root / kind / "preprocessor_config.json").write_text(json.dumps(processor))
    for kind, arguments in TIMM_ARGUMENTS.items():
        models[kind] = timm.create_model(kind, num_classes=3, **arguments)
        (root / kind).mkdir()
        safetensors.torch.save_model(models[kind], root / kind / "model.safetensors")
        settings = {**models[kind].pretrained_cfg, "input_size": [3, 32, 32], "mean": MEAN, "std": STD}
        config = dict(architecture=kind, num_classes=3, model_args=arguments, pretrained_cfg=settings)
        (root / kind / "config.json").write_text(json.dumps(config))
    return {kind: (root / kind, model.eval()) for kind, model in models.items()}


@pytest.fixture
def edited(saved, tmp_path):
    def edit(kind, filename="config.json", **changes):
        path = shutil.copytree(saved[kind][0], tmp_path / kind) / filename
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        return path.parent

    return edit


def joined(tokens):
    return torch.cat([tokens[:, 0], tokens[:, -16:].mean(1)], 1)  # 32 px make 4 × 4 patches


EXPECTED = {
    "dinov2": lambda model, x: joined(model(x).last_hidden_state),
    "registers": lambda model, x: joined(model(x).last_hidden_state),
    "vit": lambda model, x: joined(model.vit(x).last_hidden_state),
    "resnet": lambda model, x: model.resnet(x).last_hidden_state.mean((2, 3)),
    "poolformer": lambda model, x: model(x).last_hidden_state.mean((2, 3)),
    "clip": lambda model, x: model.vision_model(x).pooler_output,
    "vit_tiny_patch16_224": lambda model, x: joined(model.forward_features(x)),
    "resnet18": lambda model, x: model.forward_features(x).mean((2, 3)),
}


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_folder_gives_the_saved_models_features(saved, kind):
    folder, model = saved[kind]
    backbone, images = load_encoder(folder), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(backbone(images), EXPECTED[kind](model, images))
    assert (backbone.mean, backbone.std, backbone.native_size, backbone.image_size) == (MEAN, STD, 32, 32)
    assert (backbone.num_features, len(backbone.blocks)) == WIDTH_AND_BLOCKS[kind]


@pytest.mark.parametrize("kind", EXPECTED)
def test_description_and_state_rebuild_it_at_another_size_without_the_folder(edited, kind):
    folder = edited(kind)
    backbone, images = load_encoder(folder, 48), torch.randn(2, 3, 48, 48)
    shutil.rmtree(folder)
    rebuilt = rebuild_encoder(json.loads(json.dumps(backbone.architecture)))
    assert rebuilt.fingerprint() != backbone.fingerprint()
    rebuilt.load_state_dict(backbone.state_dict())
    torch.testing.assert_close(rebuilt(images), backbone(images))
    assert rebuilt.fingerprint() == backbone.fingerprint()


@pytest.mark.parametrize("kind", EXPECTED)
def test_blocks_run_in_order_and_every_parameter_is_used(saved, kind):
    backbone, order = load_encoder(saved[kind][0]).train(), []
    for block in backbone.blocks:
        block.register_forward_hook(lambda module, *_: order.append(module))
    backbone(torch.randn(2, 3, 32, 32)).sum().backward()
    assert order == backbone.blocks
    assert [name for name, parameter in backbone.named_parameters() if parameter.grad is None] == []


def test_preprocessing_is_bicubic_resize_centre_crop_and_normalisation(saved):
    backbone = load_encoder(saved["dinov2"][0], 24)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (37, 61, 3), dtype=np.uint8))
    steps = [transforms.Resize(24, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(24)]
    expected = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])(image)
    torch.testing.assert_close(backbone.embed_crops(backbone.crop(image)[None]), backbone(expected[None]))


def test_the_fingerprint_follows_size_and_normalisation_but_not_the_folder(saved, edited, tmp_path):
    folder = saved["vit"][0]
    original = load_encoder(folder).fingerprint()
    assert load_encoder(shutil.copytree(folder, tmp_path / "moved")).fingerprint() == original
    assert load_encoder(folder, 48).fingerprint() != original
    assert load_encoder(edited("vit", "preprocessor_config.json", image_std=[1, 1, 1])).fingerprint() != original


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "timm/resnet18.a1_in1k"])
def test_a_timm_name_needs_no_network_without_weights(name):
    backbone = load_encoder(name, 32, fetch_weights=False)
    assert (backbone.num_features, len(backbone.blocks), backbone.native_size) == (512, 8, 224)


@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "facebook/dinov2-small"])
def test_a_failed_fetch_lists_the_offline_options(name):
    with pytest.raises(ConfigError, match=f"{name}.*hf download.*HF_HUB_OFFLINE"):
        load_encoder(name)


@pytest.mark.parametrize(
    ("name", "message"), [("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"), ("./nowhere", "is not a folder")]
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(ConfigError, match=message):
        load_encoder(name)


@pytest.mark.parametrize("kind", ["dinov2", "vit_tiny_patch16_224"])
def test_a_size_that_would_drop_pixels_is_refused(saved, kind):
    with pytest.raises(ConfigError, match=r"image_size: got 30.*24 or 32"):
        load_encoder(saved[kind][0], 30)


@pytest.mark.parametrize("kind", ["dinov2", "resnet18"])
@pytest.mark.parametrize("filename", ["model.safetensors", "config.json"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"{cut")])
def test_an_incomplete_folder_is_explained(edited, kind, filename, harm):
    folder = edited(kind)
    harm(folder / filename)
    with pytest.raises(ConfigError, match=r"needs its config\.json and its weights"):
        load_encoder(folder)


@pytest.mark.parametrize("change", [dict(num_hidden_layers=3), dict(hidden_size=12)])
def test_weights_are_never_silently_random(edited, change):
    with pytest.raises(ConfigError, match="missing or have the wrong shape"):
        load_encoder(edited("dinov2", **change))


def test_normalisation_is_never_guessed_but_a_stored_one_is_kept(edited):
    stored = load_encoder(folder := edited("vit")).architecture
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(ConfigError, match=r"Give image_mean and image_std.* preprocessor_config\.json"):
        load_encoder(folder)
    assert list(reload_encoder(folder, stored).mean) == list(MEAN)
    with pytest.raises(ConfigError, match="Give mean, std and input_size"):
        load_encoder(edited("resnet18", pretrained_cfg={}))


def test_pipelines_must_normalise_as_the_backbone_does(saved):
    cfg = tiny(train=dict(trainer="Classifier")) | dict(model=dict(type="pretrained", backbone=str(saved["vit"][0])))
    cfg["data"] = dict(type="ImageFolder", root=str(FIXTURES / "images"), image_size=32)
    view = [dict(type="Resize", size=[32, 32]), dict(type="Normalize", mean=MEAN, std=STD)]
    learner_of(cfg | dict(data=cfg["data"] | dict(labeled_pipelines=[view], eval_pipeline=view)))
    view[1]["mean"] = [0.9] * 3
    with pytest.raises(ConfigError, match=re.escape(f"mean={list(MEAN)}, std={list(STD)}")):
        learner_of(cfg | dict(data=cfg["data"] | dict(labeled_pipelines=[view], eval_pipeline=view)))


@pytest.mark.parametrize(
    ("status", "kind", "reason", "remedy"),
    [(401, "GatedRepoError", "Access is restricted", "ask for access"), (429, "HfHubHTTPError", "Slow down", "wait")],
)
def test_the_hubs_own_reason_is_given(monkeypatch, status, kind, reason, remedy):
    def refuse(*_, **__):
        refusal = getattr(hub_errors, kind)(f"{status}\n", response=Mock(status_code=status), server_message=reason)
        raise hub_errors.LocalEntryNotFoundError("Please check your connection") from refusal

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(ConfigError, match=f"the hub answered {status}: {reason}\\. .*{remedy}"):
        load_encoder("owner/model")
    with pytest.raises(CheckpointError, match=f"the hub answered {status}: {reason}"), fetching("resnet18"):
        refuse()


def test_a_model_for_other_pixels_is_refused(edited):
    with pytest.raises(ConfigError, match="RGB pixels"):
        load_encoder(edited("vit", "preprocessor_config.json", do_flip_channel_order=True))


@pytest.mark.parametrize("model_type", ["own_model", "bert", "timm_wrapper"])
def test_code_beside_the_weights_never_runs(edited, tmp_path, model_type):
    folder = edited("vit", model_type=model_type, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ConfigError, match="not an image backbone"):
        load_encoder(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["vit", "resnet18"])
def test_pickled_weights_cannot_run_code(edited, tmp_path, kind):
    folder = edited(kind)
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Payload(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(ConfigError, match=r"Weights only load failed|weights_only=True blocked"):
        load_encoder(folder)
    assert not (tmp_path / "ran").exists()


def test_a_description_cannot_choose_attention_code(saved):
    architecture = load_encoder(saved["vit"][0]).architecture
    architecture["config"] |= {"attn_implementation": "eager", "_attn_implementation": "eager"}
    assert rebuild_encoder(architecture).model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize(
    ("change", "message"),
    [(dict(name="local-dir:elsewhere"), "no model called"), (dict(arguments={"checkpoint_path": "x"}), "cannot be")],
)
def test_a_description_cannot_make_timm_read_files(saved, change, message):
    with pytest.raises(CheckpointError, match=message):
        rebuild_encoder(load_encoder(saved["resnet18"][0]).architecture | change)

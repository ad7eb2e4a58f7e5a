"""A backbone takes the pixels that its own processor makes, and gives what its own classifier reads."""

import json

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers as hf
from PIL import Image

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.migrations.backbones import ordered_encoder_fingerprint
from ssl_toolbox.models.encoders.loading import load_encoder, rebuild_encoder

SIDE = 32
VIT = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, image_size=32, patch_size=8)
SWIN = dict(image_size=32, patch_size=4, embed_dim=4, depths=[1, 1], num_heads=[2, 2], window_size=4)
STAGES = dict(hidden_sizes=[8, 8], depths=[1, 1])
EFFICIENTNET = dict(width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128, image_size=32)
STATISTICS = dict(image_mean=[0.4, 0.5, 0.6], image_std=[0.5, 0.6, 0.7])
# The model's type and settings, then its processor's.
FAMILIES = {
    "vit": ("vit", VIT, "ViT", {}),
    "vit, raw pixels": ("vit", VIT, "ViT", dict(do_rescale=False, image_mean=120.0, image_std=60.0)),
    "deit": ("deit", VIT, "DeiT", {}),
    "dinov2": ("dinov2", VIT, "Bit", STATISTICS),
    "ijepa": ("ijepa", VIT, "ViT", dict(do_normalize=False)),
    "beit": ("beit", VIT, "Beit", {}),
    "beit, class token": ("beit", VIT | dict(use_mean_pooling=False), "Beit", {}),
    "data2vec": ("data2vec-vision", VIT, "Beit", {}),
    "swin": ("swin", SWIN, "ViT", STATISTICS),
    "swinv2": ("swinv2", SWIN, "ViT", STATISTICS),
    "convnext": ("convnext", STAGES | dict(num_stages=2), "ConvNext", {}),
    "resnet": ("resnet", STAGES | dict(embedding_size=4), "ConvNext", STATISTICS),
    "poolformer": ("poolformer", STAGES | dict(num_encoder_blocks=2), "PoolFormer", {}),
    "segformer": ("segformer", STAGES | dict(num_encoder_blocks=2), "Segformer", {}),
    "cvt": ("cvt", dict(embed_dim=[4, 4, 4], num_heads=[1, 1, 1], depth=[1, 2, 3]), "ConvNext", {}),
    "swiftformer": ("swiftformer", dict(depths=[1, 1, 1, 1], embed_dims=[4, 4, 4, 4]), "ViT", {}),
    "efficientnet": ("efficientnet", EFFICIENTNET, "EfficientNet", STATISTICS),
    "efficientnet, offset": (
        "efficientnet",
        EFFICIENTNET,
        "EfficientNet",
        STATISTICS | dict(rescale_offset=True, rescale_factor=1 / 127.5, include_top=False),
    ),
}


def randomised(model):
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        weight.data.normal_(float(weight.ndim == 1 and name.endswith("weight")), 0.3)
    return model.eval()


def publish(folder, family):
    kind, settings, processor, steps = FAMILIES[family]
    config = hf.AutoConfig.for_model(kind, architectures=[], **settings)
    model = randomised(hf.AutoModelForImageClassification.from_config(config))
    processor = getattr(hf, f"{processor}ImageProcessor")(do_resize=False, do_center_crop=False, **steps)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@pytest.fixture
def image():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8))


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_features_begin_with_what_the_publishers_classifier_reads(tmp_path, image, family):
    model, processor = publish(tmp_path, family)
    pixels, read, fed = processor(image, return_tensors="pt")["pixel_values"].float(), [], []
    classifier = model.head if family == "swiftformer" else model.classifier
    classifier.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    model(pixels)
    expected = read[0].mean(1) if family == "cvt" and read[0].ndim == 3 else read[0].flatten(1)

    encoder = load_encoder(tmp_path, SIDE)
    encoder.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0]))
    features = encoder.embed_crops(encoder.crop(image)[None])
    torch.testing.assert_close(fed[0], pixels, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(features[:, : expected.shape[1]], expected, atol=1e-4, rtol=1e-4)


def test_a_beit_that_was_only_pretrained_keeps_its_final_norm(tmp_path):
    model, images, read = randomised(hf.BeitForMaskedImageModeling(hf.BeitConfig(**VIT))), torch.randn(2, 3, 32, 32), []
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(STATISTICS))
    model.lm_head.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    model(images)
    torch.testing.assert_close(load_encoder(tmp_path)(images)[:, 8:], read[0].mean(1))


def test_dinov3_gives_its_class_token_beside_the_mean_patch(tmp_path):
    model, images = randomised(hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**VIT))), torch.randn(2, 3, 32, 32)
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(STATISTICS))
    output = model(images)
    expected = torch.cat([output.pooler_output, output.last_hidden_state[:, -16:].mean(1)], 1)
    torch.testing.assert_close(load_encoder(tmp_path)(images), expected)


def test_a_processor_that_was_saved_with_a_tokenizer_is_found(tmp_path):
    publish(tmp_path, "vit")
    (tmp_path / "preprocessor_config.json").unlink()
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": STATISTICS}))
    assert load_encoder(tmp_path).std == (0.5, 0.6, 0.7)


def test_a_released_beit_still_gives_what_its_head_was_fitted_on(tmp_path):
    model, images = publish(tmp_path, "beit")[0], torch.randn(2, 3, 32, 32)
    corrected = load_encoder(tmp_path, SIDE)
    released = rebuild_encoder({key: held for key, held in corrected.architecture.items() if key != "classifier_input"})
    released.load_state_dict({f"model.{k}": held for k, held in model.beit.state_dict().items() if "pooler" not in k})
    tokens = model.beit(images).last_hidden_state
    torch.testing.assert_close(released(images), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))


def test_a_corrected_backbone_is_not_served_the_former_features(tmp_path):
    publish(tmp_path, "efficientnet")
    corrected = load_encoder(tmp_path, SIDE)
    released = rebuild_encoder(corrected.architecture | {"std": STATISTICS["image_std"]})
    released.load_state_dict(corrected.state_dict())
    names = [(each.fingerprint(), ordered_encoder_fingerprint(each)) for each in (corrected, released)]
    assert len({*names[0], *names[1]}) == 4


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Gives the folder for a commit of a repository in an offline cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))

    def commit(repository, branch, digit):
        root = tmp_path / f"models--{repository.replace('/', '--')}"
        (root / "refs").mkdir(parents=True, exist_ok=True)
        (root / "refs" / branch).write_text(digit * 40)
        (root / "snapshots" / (digit * 40)).mkdir(parents=True)
        return root / "snapshots" / (digit * 40)

    return commit


def test_a_revision_chooses_the_files_and_is_recorded_but_not_hashed(hub):
    publish(hub("us/net", "main", "a"), "dinov2")
    for branch, digit in (("old", "b"), ("same", "c")):
        publish(hub("us/net", branch, digit), "vit")
    names = ["us/net", "us/net@old", f"us/net@{'b' * 40}", "hf-hub:us/net@same"]
    encoders = [load_encoder(name, SIDE) for name in names]
    assert [each.architecture["revision"] for each in encoders] == [digit * 40 for digit in "abbc"]
    assert [each.model.config.model_type for each in encoders] == ["dinov2", "vit", "vit", "vit"]
    assert len({(each.fingerprint(), ordered_encoder_fingerprint(each)) for each in encoders[1:]}) == 1


def test_timm_names_take_a_revision(hub):
    name, weights = "test_resnet.r160_in1k", {}
    for branch, digit in (("main", "a"), ("old", "b")):
        folder, model = hub(f"timm/{name}", branch, digit), timm.create_model(name)
        safetensors.torch.save_model(model, folder / "model.safetensors")
        config = dict(architecture="test_resnet", num_classes=1000, pretrained_cfg=model.pretrained_cfg)
        (folder / "config.json").write_text(json.dumps(config))
        weights[digit * 40] = next(model.parameters())
    for given, digit in {
        name: "a",
        f"hf-hub:timm/{name}": "a",
        f"{name}@old": "b",
        f"hf-hub:timm/{name}@old": "b",
    }.items():
        encoder = load_encoder(given, SIDE)
        assert encoder.architecture["revision"] == digit * 40
        assert torch.equal(next(encoder.parameters()), weights[digit * 40])


def test_a_revision_that_cannot_be_is_explained(hub, tmp_path):
    for name, message in {
        f"{tmp_path}@v1": "no revisions",
        "us/net@": "lacks a branch",
        "us/net@v9": "us/net@v9",
    }.items():
        with pytest.raises(ConfigError, match=message):
            load_encoder(name)

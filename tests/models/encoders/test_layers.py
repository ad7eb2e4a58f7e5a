"""Features from earlier blocks, and models that stop at one, on tiny backbones with random weights."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
import transformers as hf
from PIL import Image

import ssl_toolbox
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.deploy.export import export
from ssl_toolbox.models.encoders.loading import load_encoder

VIT = dict(hidden_size=8, num_hidden_layers=4, num_attention_heads=2, intermediate_size=16, image_size=32, patch_size=8)
STAGES, ONE_EACH = [4, 6, 10, 12], [1, 1, 1, 1]
SWIN = dict(embed_dim=6, depths=ONE_EACH, num_heads=ONE_EACH, window_size=2, patch_size=2)
TRANSFORMERS = {
    "vit": lambda: hf.ViTConfig(**VIT),
    "dinov2": lambda: hf.Dinov2WithRegistersConfig(**VIT, num_register_tokens=3),
    "clip": lambda: hf.CLIPVisionConfig(**VIT),
    "siglip": lambda: hf.SiglipVisionConfig(**VIT),
    "resnet": lambda: hf.ResNetConfig(embedding_size=4, hidden_sizes=STAGES, depths=ONE_EACH, layer_type="basic"),
    "convnext": lambda: hf.ConvNextConfig(hidden_sizes=STAGES, depths=ONE_EACH, layer_scale_init_value=1.0),
    "swin": lambda: hf.SwinConfig(**SWIN, image_size=32),
}
TIMM = {
    "vit_tiny_patch16_224": dict(img_size=32, patch_size=8, embed_dim=8, depth=4, num_heads=2, reg_tokens=2),
    "resnet18": dict(channels=STAGES, layers=ONE_EACH),
    "convnext_atto": dict(dims=STAGES, depths=ONE_EACH, ls_init_value=1.0),
    "swin_tiny_patch4_window7_224": dict(**SWIN, img_size=32),
    "test_efficientnet": {},
}
WIDTHS = {
    "vit": [16] * 4,
    "dinov2": [16] * 4,
    "clip": [8] * 4,
    "siglip": [8] * 4,
    "resnet": STAGES,
    "convnext": STAGES,
    "swin": [6, 12, 24, 48],
    "vit_tiny_patch16_224": [16] * 4,
    "resnet18": STAGES,
    "convnext_atto": STAGES,
    "swin_tiny_patch4_window7_224": [6, 12, 24, 48],
    "test_efficientnet": [24, 32, 48, 256],
}
IMAGES = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
EVERY_KIND = pytest.mark.parametrize("kind", WIDTHS)


def with_uneven_norms(model):
    """As they start, one LayerNorm could not be told from another."""
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            torch.nn.init.normal_(module.weight, 1, 0.3)
    return model.eval()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """For each kind, a folder and the model that was saved into it."""
    torch.manual_seed(0)
    root, models = tmp_path_factory.mktemp("models"), {}
    for kind, config in TRANSFORMERS.items():
        models[kind] = with_uneven_norms(hf.AutoModel.from_config(config()))
        models[kind].save_pretrained(root / kind)
        (root / kind / "preprocessor_config.json").write_text(json.dumps({"size": 32}))
    for kind, arguments in TIMM.items():
        models[kind] = with_uneven_norms(timm.create_model(kind, **arguments))
        (root / kind).mkdir()
        safetensors.torch.save_model(models[kind], root / kind / "model.safetensors")
        settings = {**models[kind].pretrained_cfg, "input_size": [3, 32, 32]}
        config = dict(architecture=kind, model_args=arguments, pretrained_cfg=settings)
        (root / kind / "config.json").write_text(json.dumps(config))
    return {kind: (root / kind, model) for kind, model in models.items()}


@pytest.fixture
def encoder(saved, kind):
    encoder = load_encoder(saved[kind][0])
    encoder.read_layers(encoder.usual_layers())
    return encoder


def class_and_patches(tokens):
    return torch.cat([tokens[:, 0], tokens[:, -16:].mean(1)], 1)  # 32 px make 4 × 4 patches


def mean_of_normed(maps):
    tokens = maps.flatten(2).mT
    return F.layer_norm(tokens, tokens.shape[-1:]).mean(1)


def expected_before_the_last(kind, model):
    """From the hidden states that the library itself gives."""
    if kind == "vit_tiny_patch16_224":
        states = model.forward_intermediates(IMAGES, [0, 1, 2], True, True, output_fmt="NLC", intermediates_only=True)
        return [class_and_patches(torch.cat([leading, patches], 1)) for patches, leading in states]
    if kind in TIMM:
        maps = model.forward_intermediates(IMAGES, intermediates_only=True)[-4:-1]
        return [mean_of_normed(each) if "swin" in kind else each.mean((2, 3)) for each in maps]
    if kind == "swin":
        embedded = model.embeddings(IMAGES)
        output = model.encoder(*embedded, output_hidden_states=True, output_hidden_states_before_downsampling=True)
        return [mean_of_normed(each) for each in output.reshaped_hidden_states[1:4]]
    states = model(IMAGES, output_hidden_states=True).hidden_states[1:4]
    if kind in ("vit", "dinov2"):
        return [class_and_patches(model.layernorm(each)) for each in states]
    if kind in ("clip", "siglip"):
        return [getattr(model, "vision_model", model).post_layernorm(each).mean(1) for each in states]
    return [each.mean((2, 3)) for each in states]


@EVERY_KIND
def test_depths_are_the_librarys_hidden_states_and_then_the_usual_features(kind, encoder, saved):
    folder, model = saved[kind]
    plain = load_encoder(folder)
    assert encoder.widths == WIDTHS[kind]
    torch.testing.assert_close(encoder(IMAGES), torch.cat([*expected_before_the_last(kind, model), plain(IMAGES)], 1))
    assert encoder.fingerprint() != plain.fingerprint()


@EVERY_KIND
def test_a_cut_copy_gives_the_first_depths_and_keeps_no_idle_weight(kind, encoder):
    expected, cut = encoder(IMAGES), copy.deepcopy(encoder)
    cut.keep_blocks(encoder.layers[1])
    features = cut(IMAGES)
    torch.testing.assert_close(features, expected[:, : sum(WIDTHS[kind][:2])])
    features.sum().backward()
    assert [name for name, weight in cut.named_parameters() if weight.grad is None] == []
    torch.testing.assert_close(encoder(IMAGES), expected)


@pytest.mark.parametrize("kind", ["dinov2", "resnet18"])
@pytest.mark.parametrize("blocks", [2, 4])
def test_threads_do_not_mix_their_features(encoder, blocks):
    encoder.keep_blocks(blocks)
    batches = [IMAGES * number for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(encoder, batches)), [encoder(batch) for batch in batches])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(depths=[2, 1, 4]), "should rise"),
        (dict(depths=[1, 2]), "end at the last block, 4"),
        (dict(depths=[2, 4], blocks=3), "one of model.depths"),
        (dict(blocks=2), "one of model.depths"),
    ],
)
def test_impossible_depths_are_refused(keys, message, saved):
    with pytest.raises(ConfigError, match=message):
        ssl_toolbox.build_model(dict(type="pretrained", backbone=str(saved["resnet18"][0]), **keys), num_classes=2)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for number in range(24):
        path = root / ("train" if number < 16 else "test") / ("red", "green")[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(100, size=(32, 32, 3), dtype=np.uint8)
        pixels[..., number % 2] += 120
        Image.fromarray(pixels).save(path)
    return root


@pytest.mark.parametrize(("kind", "blocks"), [("dinov2", 2), ("resnet18", 1)])
def test_a_cut_model_is_smaller_and_reloads_evaluates_and_exports(
    kind, blocks, encoder, saved, photos, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    cfg = dict(
        seed=0,
        data=dict(type="ImageFolder", root=str(photos), batch_size=4, cache_features=True),
        model=dict(type="pretrained", backbone=str(saved[kind][0]), depths=[1, 2, 3, 4], blocks=blocks),
        train=dict(trainer=dict(type="Propagation", solve=True), total_steps=1),
        optimizer=dict(type="SGD", lr=0.0),
        log=dict(progress=False, tensorboard=False),
    )
    cut = ssl_toolbox.train(cfg, tmp_path / "cut")
    whole = ssl_toolbox.train(cfg | {"model": cfg["model"] | {"blocks": None}}, tmp_path / "whole")
    assert cut.checkpoint.stat().st_size < whole.checkpoint.stat().st_size
    assert len(list((tmp_path / "cache").glob("*/*"))) == 2, "both should read the same features and thumbnails"
    assert ssl_toolbox.evaluate(cut.out)["top1"] == cut.metrics["top1"] == 100

    paths = sorted(photos.glob("train/*/*.png"))
    with torch.no_grad():
        features = encoder.embed_crops(torch.stack([encoder.crop(Image.open(path)) for path in paths])).half()
    classifier = ssl_toolbox.FeatureClassifier(encoder.widths, usable_layers=blocks)
    expected = classifier.fit(features, [path.parent.name for path in paths]).predict_proba(features)
    np.testing.assert_allclose(ssl_toolbox.load(cut.out).probabilities(paths), expected, atol=5e-3)

    pytest.importorskip("onnxruntime")
    file = export(cut.out)  # which it writes only once onnxruntime has given the model's answers
    stored = sum(np.prod(each.dims) for each in pytest.importorskip("onnx").load(file).graph.initializer)
    assert stored < sum(weight.numel() for weight in encoder.parameters())

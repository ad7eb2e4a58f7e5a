"""Pipelines: the split, their promises to the loader, other libraries' transforms, plugins and messages."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from support.paths import DOCS
from torchvision import transforms as tv
from torchvision.transforms import functional as tvf

from ssl_toolbox.core.errors import ConfigError, DataError
from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.core.seeds import seeded
from ssl_toolbox.data.pipeline import Pipeline
from ssl_toolbox.data.transforms import BatchTransform


def spec(name, **arguments):
    return dict(type=name, **arguments)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def run(pipeline, items, seed=0):
    """Drives a pipeline as the loader does."""
    if isinstance(pipeline, list):
        pipeline = Pipeline(pipeline, stacked=isinstance(items, torch.Tensor))
    if pipeline.per_image:
        with seeded(seed):
            items = torch.stack([pipeline.prepare(item) for item in items])
    return pipeline.finish(items, torch.Generator().manual_seed(seed))


NORMALIZE = spec("Normalize", mean=0.5, std=0.25)
RANDOM = [
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    spec("RandomCrop", size=18, padding=2),
    spec("RandomCrop", size=16, padding=2, padding_mode="reflect"),
    spec("RandomResizedCrop", size=18, interpolation="bicubic"),
    spec("RandomApply", transforms=[spec("ColorJitter", brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)]),
    spec("RandomAffine", degrees=20, translate=[0.1, 0.1]),
    spec("RandomRotation", degrees=30, interpolation="bilinear"),
    spec("GaussianBlur", kernel_size=3),
    spec("RandAugmentMC", n=2, m=10, cutout=4),
    spec("Cutout", size=4),
    "GaussianNoise",
]
OTHERS = ["RandomGrayscale", spec("Resize", size=20), spec("CenterCrop", size=19), "ToTensor", NORMALIZE]


def name_of(entry):
    return entry if isinstance(entry, str) else entry["type"]


@pytest.fixture
def register():
    before = set(TRANSFORMS.entries())
    yield TRANSFORMS.register_module()
    for name in set(TRANSFORMS.entries()) - before:
        del TRANSFORMS.module_dict[name]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("entry", RANDOM, ids=name_of)
def test_draws_are_per_image_and_come_from_the_generator_alone(entry, channels):
    images, pipeline = noise(1, channels, 18, 18).repeat(32, 1, 1, 1), Pipeline([entry], stacked=True)
    assert not pipeline.per_image
    state = torch.get_rng_state()
    result = run(pipeline, images)
    assert torch.get_rng_state().equal(state)
    assert len(result.unique(dim=0)) > 1
    assert result.equal(run(pickle.loads(pickle.dumps(pipeline)), images))
    assert not result.equal(run(pipeline, images, seed=1))


@pytest.mark.parametrize("entry", RANDOM + OTHERS, ids=name_of)
def test_input_is_kept_and_its_layout_does_not_matter(entry):
    kinds = [noise(32, 3, 18, 18)] + ([] if name_of(entry) == "RandAugmentMC" else [noise(32, 3, 18, 18) / 255])
    for images in kinds:
        original = images.clone()
        result = run([entry], images)
        assert images.equal(original)
        assert result.dtype == torch.float32
        assert result.is_contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(run([entry], images.contiguous(memory_format=torch.channels_last)), result)
        assert run([entry], images[:1]).shape[1:] == result.shape[1:]


def test_finish_stays_on_the_device_and_reads_nothing_back():
    # Meta tensors have no values to read. The meta device has no generator, which GaussianNoise needs.
    result = run([entry for entry in RANDOM + OTHERS if entry != "GaussianNoise"], noise(64, 3, 18, 18).to("meta"))
    assert (result.device.type, result.shape) == ("meta", (64, 3, 19, 19))


@pytest.mark.parametrize("entry", RANDOM + OTHERS, ids=name_of)
def test_every_transform_also_runs_per_image(entry):
    images, pipeline = noise(4, 3, 18, 18), Pipeline([entry, "Identity"], stacked=True)
    assert pipeline.per_image
    result = run(pipeline, images)
    assert result.shape == run([entry], images).shape
    assert result.equal(run(pickle.loads(pickle.dumps(pipeline)), images))


def test_an_empty_pipeline_scales_images_and_leaves_other_tensors():
    images = noise(2, 3, 4, 4)
    assert run([], images).equal(images / 255)
    assert run([], [tvf.to_pil_image(image).convert("RGBA") for image in images]).equal(images / 255)
    for other in (torch.randn(2, 7), torch.randn(2, 50, 3), noise(2, 7), torch.arange(2)):
        assert run([], other) is other
        assert run(["ToTensor"], list(other)).equal(other)


@pytest.mark.parametrize(
    ("specs", "stacked", "prepared_size"),
    [
        (["RandomHorizontalFlip", spec("RandomCrop", size=8)], False, (8, 8)),
        ([spec("Resize", size=16), spec("CenterCrop", size=12), spec("RandomCrop", size=8)], False, (12, 12)),
        ([spec("RandomResizedCrop", size=12), spec("Resize", size=8)], False, (12, 12)),
        ([spec("Resize", size=10)], False, (10, 15)),
        (["RandomHorizontalFlip"], False, (20, 30)),
        ([spec("Compose", transforms=[spec("Resize", size=(9, 9)), spec("CenterCrop", size=8)])], False, (9, 9)),
        ([spec("CenterCrop", size=12), "RandomInvert"], True, (12, 12)),
        ([spec("RandomRotation", degrees=45, expand=True), spec("CenterCrop", size=12)], True, (12, 12)),
        ([spec("Resize", size=(9, 9), interpolation="lanczos"), spec("CenterCrop", size=8)], True, (9, 9)),
    ],
)
def test_the_per_image_part_ends_as_early_as_it_can(specs, stacked, prepared_size):
    pipeline, image = Pipeline([*specs, "ToTensor", NORMALIZE], stacked), noise(3, 20, 30)
    prepared = pipeline.prepare(image if stacked else tvf.to_pil_image(image))
    assert pipeline.per_image
    assert (prepared.dtype, prepared.shape) == (torch.uint8, (3, *prepared_size))


def test_photos_of_any_size_give_torchvisions_evaluation_view():
    photos = [tvf.to_pil_image(noise(3, *size)) for size in ((20, 31), (44, 17))]
    reference = tv.Compose([tv.Resize(16), tv.CenterCrop(14), tv.ToTensor(), tv.Normalize(0.5, 0.25)])
    result = run([spec("Resize", size=16), spec("CenterCrop", size=14), "ToTensor", NORMALIZE], photos)
    torch.testing.assert_close(result, torch.stack([reference(photo) for photo in photos]))


@pytest.mark.parametrize(
    ("entry", "reference"),
    [
        (spec("Resize", size=9, interpolation="LANCZOS"), tv.Resize(9, tv.InterpolationMode.LANCZOS)),
        (spec("Resize", size=9, interpolation=Image.Resampling.BOX), tv.Resize(9, tv.InterpolationMode.BOX)),
        (spec("RandomCrop", size=8, padding=-2), tv.RandomCrop(8, padding=-2)),
        (spec("RandomRotation", degrees=[30, 30], expand=True), tv.RandomRotation((30, 30), expand=True)),
        (spec("RandomAffine", degrees=30, interpolation="bicubic"), tv.RandomAffine(30, interpolation=3)),
        (spec("RandomPerspective", p=1, interpolation="nearest"), tv.RandomPerspective(p=1, interpolation=0)),
        (spec("AutoAugment", policy="cifar10"), tv.AutoAugment(tv.AutoAugmentPolicy.CIFAR10)),
        (spec("Pad", padding=[1, 2], fill=[1, 2, 3]), tv.Pad((1, 2), (1, 2, 3))),
        (spec("RandAugment", fill=128), tv.RandAugment(fill=128)),
        (spec("Grayscale"), tv.Grayscale()),
        (spec("RandomApply", transforms=["RandomInvert"]), tv.RandomApply([tv.RandomInvert()])),
        (
            spec("RandomChoice", transforms=["RandomInvert", "RandomVerticalFlip"], p=[0.3, 0.7]),
            tv.RandomChoice([tv.RandomInvert(), tv.RandomVerticalFlip()], p=[0.3, 0.7]),
        ),
        (tv.RandomInvert(), tv.RandomInvert()),
    ],
)
def test_what_has_no_batched_form_is_torchvisions_own_on_pil(entry, reference):
    images = noise(8, 3, 16, 16)
    with seeded(0):
        expected = torch.stack([tvf.to_tensor(reference(tvf.to_pil_image(image))) for image in images])
    assert run([entry], images).equal(expected)


def test_antialias_off_is_honoured():
    images = noise(2, 3, 16, 16)
    expected = tvf.resize(images / 255, [4, 4], antialias=False)
    torch.testing.assert_close(run([spec("Resize", size=4, antialias=False)], images), expected, atol=0.002, rtol=0)


def test_transforms_that_need_tensors_work_with_or_without_to_tensor():
    images, erase = noise(4, 3, 16, 16), spec("RandomErasing", p=1, value=1, inplace=True)
    assert not run([erase], images).equal(images / 255)
    assert run([erase], images).equal(run(["ToTensor", erase], images))
    torch.testing.assert_close(run(["ToImage", spec("ToDtype", dtype="float32", scale=True)], images), images / 255)
    floats = images / 255
    run([erase], floats)
    assert floats.equal(images / 255)


def test_normalization_describes_the_whole_pipeline():
    assert Pipeline(["ToTensor"], stacked=True).normalization is None
    first = spec("Normalize", mean=[0.1, 0.2, 0.3], std=0.5)
    assert Pipeline([first], stacked=False).normalization == ([0.1, 0.2, 0.3], [0.5, 0.5, 0.5])
    twice, images = Pipeline([first, spec("Compose", transforms=[NORMALIZE])], stacked=True), noise(2, 3, 4, 4)
    torch.testing.assert_close(run(twice, images), tvf.normalize(images / 255, *twice.normalization))


def test_plugins_are_functions_per_image_classes_or_batched(register):
    @register
    def solarize(image, threshold: int = 128):
        return ImageOps.solarize(image, threshold)

    @register
    class UpsideDown:
        def __call__(self, image):
            return np.asarray(image)[::-1]

    @register
    class Shift(BatchTransform):
        def __init__(self, by: float):
            self.by = by

        def __call__(self, batch, generator):
            return batch + self.by

    images, clouds, shift = noise(2, 3, 4, 4), torch.randn(2, 5, 3), spec("Shift", by=2)
    assert run([spec("solarize", threshold=0), "UpsideDown"], images).equal((255 - images).flip(2) / 255)
    assert not Pipeline([shift], stacked=True).per_image
    assert run([shift], clouds).equal(clouds + 2)
    assert run([shift, torch.neg], clouds).equal(-(clouds + 2))
    with pytest.raises(ConfigError, match=r"0\.treshold: .*'threshold'"):
        Pipeline([spec("solarize", treshold=3)], stacked=True)


class TestMmcv:
    @pytest.fixture
    def mmcv(self):
        return pytest.importorskip("mmcv.transforms", reason="OpenCV cannot load here", exc_type=ImportError)

    @pytest.mark.parametrize("to_rgb", [True, False])
    def test_a_pipeline_gives_what_mmcv_gives_on_its_own_bgr_images(self, mmcv, to_rgb):
        steps = [
            spec("Resize", scale=(12, 10)),
            spec("Pad", size=(14, 14), pad_val=dict(img=(10, 20, 30))),
            spec("RandomFlip", prob=1.0),
            spec("Normalize", mean=[120, 110, 100], std=[50, 60, 70], to_rgb=to_rgb),
            spec("CenterCrop", crop_size=13),
        ]
        images = noise(1, 3, 16, 16)
        expected = mmcv.Compose(steps)({"img": images[0].flip(0).permute(1, 2, 0).contiguous().numpy()})["img"]
        pipeline = Pipeline([dict(step, type=f"mmcv.{step['type']}") for step in steps], stacked=True)
        result = run(pickle.loads(pickle.dumps(pipeline)), images)
        torch.testing.assert_close(result[0], torch.tensor(expected).permute(2, 0, 1))
        np.testing.assert_allclose(np.multiply(pipeline.normalization, 255), [[120, 110, 100], [50, 60, 70]])

    @pytest.mark.parametrize("channels", [1, 3])
    def test_nested_transforms_and_sizes_as_lists(self, mmcv, channels):
        flip = spec("mmcv.RandomApply", transforms=[spec("mmcv.RandomFlip", prob=1.0)], prob=1.0)
        images = noise(2, channels, 6, 8)
        assert run([flip, spec("mmcv.Resize", scale=[8, 6])], images).equal(images.flip(3) / 255)

    def test_random_sizes_and_greyscale(self, mmcv):
        specs = [
            spec("mmcv.RandomResize", scale=[[10, 10], [20, 20]], keep_ratio=True),
            spec("mmcv.RandomChoiceResize", scales=[[12, 12], [14, 14]]),
            spec("mmcv.RandomGrayscale", prob=1.0, keep_channels=True, channel_weights=[0.0, 0.0, 1.0]),
            spec("CenterCrop", size=8),
        ]
        red = torch.tensor([200, 0, 0], dtype=torch.uint8).view(1, 3, 1, 1).expand(4, 3, 9, 9)
        assert run(specs, red).equal(torch.full((4, 3, 8, 8), 200) / 255)

    def test_a_missing_opencv_is_explained(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "mmcv", None)
        with pytest.raises(ConfigError, match=r"0\.type: mmcv\.Resize needs mmcv and OpenCV.*headless"):
            Pipeline([spec("mmcv.Resize", scale=8)], stacked=True)


def test_the_documented_plugins_run(register):
    manual = (DOCS / "augmentation.md").read_text(encoding="utf-8")
    exec(manual.partition("## Your own transform")[2].split("```")[1].removeprefix("python"), {})
    white = torch.full((64, 1, 4, 4), 255, dtype=torch.uint8)
    assert run([spec("Posterize", bits=1)], white).unique().equal(torch.tensor([128]) / 255)
    assert run([spec("DropChannels", p=0.5)], white).mean((1, 2, 3)).unique().tolist() == [0, 1]


def test_batched_pipelines_import_neither_torchvision_nor_mmcv():
    script = (
        "import sys; from ssl_toolbox.data.pipeline import Pipeline;"
        f"Pipeline({RANDOM + OTHERS}, True); print({{'torchvision', 'mmcv', 'cv2'}} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("entry", "key", "message"),
    [
        ("RandomCorp", "1.type", "Did you mean 'RandomCrop'"),
        ("RandomInvret", "1.type", "Did you mean 'RandomInvert'"),
        ("mmcv.Resiz", "1.type", "Did you mean 'mmcv.Resize'"),
        ("mmcv.LoadImageFromFile", "1.type", "Remove it"),
        (dict(size=3), "1.type", "needs the name"),
        (["ToTensor"], "1", "should be a transform's name"),
        (tv.ToTensor, "1", "should be a transform's name"),
        ("RandomCrop", "1.size", "needs this key"),
        (spec("RandomCrop", size=8, paddin=1), "1.paddin", "Did you mean 'padding'"),
        (spec("RandomCrop", size=8, padding=[1, 2, 3]), "1.padding", "1, 2 or 4"),
        (spec("RandomCrop", size=8, padding_mode="mirror"), "1.padding_mode", "'reflect'"),
        (spec("Resize", size=8, interpolation="bilnear"), "1.interpolation", "Did you mean 'bilinear'"),
        (spec("Resize", size=[8, 8], max_size=9), "1.max_size", "one number"),
        (spec("RandomResizedCrop", size=8, scale=[1, 0.5]), "1.scale", "lowest, highest"),
        (spec("ColorJitter", hue=0.6), "1.hue", "within ±0.5"),
        (spec("RandAugmentMC", n=2, m=11), "1.m", "less than or equal to 10"),
        (spec("Normalize", mean=0.5, std=[1, 0, 1]), "1.std", "greater than 0"),
        (spec("Normalize", mean=[0, 0], std=[1, 1, 1]), "1", "one per channel"),
        (spec("RandomApply", transforms=["ToTensor", "Cutot"]), "1.transforms.1.type", "Did you mean 'Cutout'"),
        (spec("RandomChoice", transforms=["Cutot"]), "1.transforms.0.type", "Did you mean 'Cutout'"),
        (spec("RandomSolarize", treshold=3), "1.treshold", "Did you mean 'threshold'"),
        (spec("Pad", padding=1, padding_mode="mirror"), "1", "Pad refuses"),
        (spec("FiveCrop", size=3), "1.type", "one image into one image"),
        # Names reach transform classes and nothing else.
        ("collections.Counter", "1.type", "no transform"),
        ("functional", "1.type", "no transform"),
        ("InterpolationMode", "1.type", "no transform"),
        ("mmcv.TRANSFORMS", "1.type", "not one of mmcv's"),
        (spec("Lambda", lambd="collections.Counter"), "1", "callable"),
        (spec("mmcv.Compose", transforms=[spec("collections.Counter")]), "1.transforms.0.type", "cannot be nested"),
        (spec("mmcv.RandomResize", scale=8, resize_type="collections.Counter"), "1.resize_type", "cannot be nested"),
        (spec("mmcv.CenterCrop", crop_size=8, pad_cfg=spec("collections.Counter")), "1.pad_cfg.type", "be nested"),
        (spec("mmcv.RandomResize", scale=8, _scope_="other"), "1._scope_", "Remove this key"),
    ],
)
def test_a_bad_entry_is_named_by_its_position(entry, key, message):
    with pytest.raises(ConfigError, match=message) as caught:
        Pipeline(["ToTensor", entry], stacked=True)
    assert caught.value.key == key


@pytest.mark.parametrize(
    ("specs", "items", "message"),
    [
        ([spec("RandomCrop", size=9)], noise(2, 1, 8, 8), "RandomCrop.*pad_if_needed"),
        ([spec("RandomCrop", size=9)], [Image.new("L", (8, 8))], "RandomCrop.*larger than"),
        ([spec("Normalize", mean=[0, 0, 0], std=1)], noise(2, 1, 8, 8), "3 values, but the images have 1"),
        (["ToTensor", spec("RandAugmentMC", n=1, m=2)], noise(2, 1, 8, 8), "before ToTensor"),
        (["RandomHorizontalFlip"], torch.zeros(2, 9, 3), r"works on images.*\(9, 3\)"),
        (["RandomHorizontalFlip", torch.neg], torch.zeros(2, 9, 3), r"works on images.*\(9, 3\)"),
        ([spec("GaussianNoise", clip=False)], noise(2, 1, 8, 8), "Put ToTensor before"),
        ([spec("RandomApply", transforms=[NORMALIZE], p=1)], noise(2, 1, 8, 8), "only some inputs"),
        ([spec("RandomChoice", transforms=[NORMALIZE])], noise(2, 1, 8, 8), "only some inputs"),
        ([lambda image: None], noise(2, 1, 8, 8), "returned a NoneType"),
        ([], [Image.new("I;16", (4, 4))], "more than 8 bits"),
    ],
)
def test_data_that_does_not_fit_names_the_transform(specs, items, message):
    with pytest.raises(DataError, match=message):
        run(specs, items)

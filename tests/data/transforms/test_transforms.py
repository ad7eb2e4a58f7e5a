"""The batched transforms against PIL and torchvision."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage, stats
from torchvision import transforms as tv
from torchvision.transforms import functional as tvf

from ssl_toolbox.core.registry import TRANSFORMS
from ssl_toolbox.core.seeds import seeded
from ssl_toolbox.data.transforms import pixels, randaugment, sampling


def noise(*shape, seed=0):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


def copies(image, count):
    return image.expand(count, -1, -1, -1)


def ours(name, images, seed=0, **arguments):
    transform = TRANSFORMS.build(dict(type=name, **arguments))
    assert transform.batched
    return transform(images, torch.Generator().manual_seed(seed))


def through_pil(function, images):
    with seeded(0):
        return torch.stack([tvf.pil_to_tensor(function(tvf.to_pil_image(image))) for image in images])


def theirs(name, images, **arguments):
    if "interpolation" in arguments:
        arguments["interpolation"] = tv.InterpolationMode(arguments["interpolation"])
    return through_pil(getattr(tv, name)(**arguments), images)


def gap(first, second):
    assert first.shape == second.shape
    return (first.float() - second.float()).abs()


def outcomes(images):
    return Counter(image.numpy().tobytes() for image in images)


def assert_same_distribution(first, second):
    """Compares each column. The seeds are fixed, so this cannot fail by chance from one run to the next."""
    assert stats.ks_2samp(np.asarray(first), np.asarray(second), method="asymp").pvalue.min() > 1e-3


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


PIL_OPERATIONS = {
    "AutoContrast": lambda image, v, sign: ImageOps.autocontrast(image),
    "Equalize": lambda image, v, sign: ImageOps.equalize(image),
    "Identity": lambda image, v, sign: image,
    "Brightness": lambda image, v, sign: ImageEnhance.Brightness(image).enhance(0.05 + 0.09 * v),
    "Color": lambda image, v, sign: ImageEnhance.Color(image).enhance(0.05 + 0.09 * v),
    "Contrast": lambda image, v, sign: ImageEnhance.Contrast(image).enhance(0.05 + 0.09 * v),
    "Sharpness": lambda image, v, sign: ImageEnhance.Sharpness(image).enhance(0.05 + 0.09 * v),
    "Posterize": lambda image, v, sign: ImageOps.posterize(image, 4 + int(0.4 * v)),
    "Solarize": lambda image, v, sign: ImageOps.solarize(image, 256 - int(25.6 * v)),
    "Rotate": lambda image, v, sign: image.rotate(sign * 3 * v),
    "ShearX": lambda image, v, sign: affine(image, 1, sign * 0.03 * v, 0, 0, 1, 0),
    "ShearY": lambda image, v, sign: affine(image, 1, 0, 0, sign * 0.03 * v, 1, 0),
    "TranslateX": lambda image, v, sign: affine(image, 1, 0, sign * int(0.03 * v * image.width), 0, 1, 0),
    "TranslateY": lambda image, v, sign: affine(image, 1, 0, 0, 0, 1, sign * int(0.03 * v * image.height)),
}


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 8, 8), (1, 28, 28), (3, 21, 47), (3, 2, 1)])
def test_every_randaugment_operation_matches_pil_in_one_mixed_batch(shape):
    assert sorted(randaugment.OPERATIONS) == sorted(PIL_OPERATIONS)
    cases = np.random.default_rng(0).permutation(list(itertools.product(range(14), range(1, 10), (-1, 1))))
    images = noise(len(cases), *shape)
    images[::2] = images[::2] // 3 + 40  # dull, so that stretching has work to do
    images[::5, 0] = 90  # a flat channel
    results = randaugment.apply_operations(images, *cases.T)
    for image, result, (operation, level, sign) in zip(images, results, cases.tolist(), strict=True):
        name = randaugment.OPERATIONS[operation]
        expected = tvf.pil_to_tensor(PIL_OPERATIONS[name](tvf.to_pil_image(image), level, sign))
        # PIL's AutoContrast truncates a product of doubles that can fall just short of a whole number.
        assert gap(result, expected).max() <= (name == "AutoContrast"), (name, level, sign)


def test_randaugment_draws_operations_levels_and_signs_as_specified():
    image = noise(3, 20, 20) // 2 + 120
    expected = Counter({image.numpy().tobytes(): 14 * 6})  # the half of the draws that are not applied
    for name, level, sign in itertools.product(PIL_OPERATIONS, (1, 2, 3), (-1, 1)):
        case = np.array([[randaugment.OPERATIONS.index(name)], [level], [sign]])
        expected += outcomes(randaugment.apply_operations(image[None], *case))
    seen = outcomes(ours("RandAugmentMC", copies(image, 14 * 12 * 30), n=1, m=4, cutout=0))
    assert seen.keys() == expected.keys()
    assert stats.chisquare([seen[key] for key in expected], [30 * count for count in expected.values()]).pvalue > 1e-3


@pytest.mark.parametrize("n", [1, 3])
def test_randaugment_draws_n_times(n):
    image = noise(3, 40, 40) // 2 + 120  # changed by every operation but Identity, even at level 1
    unchanged = outcomes(ours("RandAugmentMC", copies(image, 1000), n=n, m=1, cutout=0))[image.numpy().tobytes()]
    assert unchanged / 1000 == pytest.approx((15 / 28) ** n, abs=0.05)


def test_cutout_has_inclusive_corners_and_is_pushed_in_from_the_top_left_only():
    black = torch.zeros(1000, 1, 32, 24, dtype=torch.uint8)
    result = ours("RandAugmentMC", black, n=1, m=10)
    assert result.unique().tolist() == [0, 127]
    rows, columns = result[:, 0].bool().any(2), result[:, 0].bool().any(1)
    assert result[:, 0].bool().equal(rows[:, :, None] & columns[:, None])
    for covered, side in ((rows, 32), (columns, 24)):
        start = covered.int().argmax(1)
        assert covered.sum(1).equal((side - start).clamp_max(17))
        assert_same_distribution(start, np.maximum(np.linspace(0, side, 999, endpoint=False) - 8, 0).astype(int))


def test_cutout_fills_floats_with_zero_unless_told_otherwise():
    assert ours("Cutout", torch.ones(4, 3, 8, 8), size=2).unique().tolist() == [0, 1]
    assert ours("Cutout", torch.ones(4, 3, 8, 8), size=2, fill=0.5).unique().tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomHorizontalFlip", dict(p=0.3)),
        ("RandomVerticalFlip", dict()),
        ("RandomGrayscale", dict(p=0.2)),
        *[
            ("RandomCrop", dict(size=(5, 6), padding=padding, padding_mode=mode))
            for mode in ("constant", "edge", "reflect", "symmetric")
            for padding in (2, (0, 1, 2, 1))
        ],
        ("RandomCrop", dict(size=(17, 5), padding=(0, 7), padding_mode="reflect")),
        ("RandomCrop", dict(size=3)),
        ("RandomCrop", dict(size=8, padding=1, pad_if_needed=True, fill=(1, 2, 3))),
        ("RandomCrop", dict(size=7, pad_if_needed=True, padding_mode="symmetric")),
        ("RandomAffine", dict(degrees=0, translate=(0.3, 0.5), fill=9)),
    ],
)
def test_discrete_outcomes_and_their_odds_match_torchvision(name, arguments):
    images = copies(noise(3, 4, 5), 400)
    seen, expected = outcomes(ours(name, images, **arguments)), outcomes(theirs(name, images, **arguments))
    assert len(seen) > 1
    assert seen.keys() == expected.keys()
    assert stats.chi2_contingency([[seen[key], expected[key]] for key in seen]).pvalue > 1e-3


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "arguments", "tolerance"),
    [
        *[("CenterCrop", dict(size=size), 0) for size in (8, (9, 10), (20, 7), 30)],
        *[("Resize", dict(size=size), 1) for size in (8, 17, 40, (7, 50), [12])],
        ("Resize", dict(size=20, max_size=22), 1),
        *[("Resize", dict(size=size, interpolation="bicubic"), 2) for size in (8, (30, 41))],
        *[("Resize", dict(size=size, interpolation="nearest"), 0) for size in ((7, 9), (34, 69))],
        ("RandomResizedCrop", dict(size=9, scale=(3, 4), ratio=(0.5, 0.7)), 1),  # never fits: the central box
        ("RandomResizedCrop", dict(size=9, scale=(3, 4), ratio=(2, 3)), 1),
        ("RandomRotation", dict(degrees=(25, 25), fill=7), 0),
        ("RandomRotation", dict(degrees=(-100, -100), center=(3, 5), interpolation="bilinear"), 1),
        ("RandomAffine", dict(degrees=(20, 20), scale=(0.8, 0.8), shear=(10, 10, -15, -15), fill=200), 0),
        ("RandomAffine", dict(degrees=(-7, -7), shear=(12, 12), center=(4, 9), interpolation="bilinear"), 1),
        *[
            ("ColorJitter", {key: (factor, factor)}, 0)
            for key in ("brightness", "contrast", "saturation")
            for factor in (0.3, 1.7)
        ],
    ],
)
def test_fixed_parameters_give_torchvisions_pixels(name, arguments, tolerance, channels):
    images = noise(3, channels, 17, 23)
    assert gap(ours(name, images, **arguments), theirs(name, images, **arguments)).max() <= tolerance


@pytest.mark.parametrize("key", ["brightness", "contrast", "saturation", "hue"])
@pytest.mark.parametrize("amount", [0.1, 0.45])
def test_jitter_on_floats_matches_torchvision(key, amount):
    images = noise(3, 3, 9, 9) / 255
    images[0, :, :3] = images[0, :1, :3]  # grey has no hue
    expected = getattr(tvf, f"adjust_{key}")(images, amount)
    assert gap(ours("ColorJitter", images, **{key: (amount, amount)}), expected).max() < 2e-4


def test_hue_of_8_bit_images_is_the_float_result_rounded():
    images = noise(2, 3, 9, 9)
    assert gap(pixels.hue(images, np.array([-0.2, -0.2])), 255 * tvf.adjust_hue(images / 255, -0.2)).max() < 0.51


def test_jitter_draws_an_order_per_image():
    images, amounts = copies(noise(3, 6, 6), 300), dict(brightness=(2, 2), contrast=(0.5, 0.5), saturation=(3, 3))
    seen = outcomes(ours("ColorJitter", images, **amounts))
    assert len(seen) == 6
    assert seen.keys() == outcomes(theirs("ColorJitter", images, **amounts)).keys()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomResizedCrop", dict(size=6, scale=(0.2, 1.0))),
        ("RandomRotation", dict(degrees=40)),
        ("RandomAffine", dict(degrees=(-10, 30), translate=(0.1, 0.2), scale=(0.8, 1.5), shear=20)),
        ("ColorJitter", dict(brightness=0.4, contrast=1.2, saturation=0.4, hue=0.1)),
    ],
)
def test_continuous_distributions_match_torchvision(name, arguments):
    # Red and green hold each pixel's position, so a warped pixel tells where it came from.
    y, x = torch.meshgrid(torch.arange(24) * 10, torch.arange(30) * 8, indexing="ij")
    images = copies(torch.stack([y, x, torch.full_like(x, 120)]).byte(), 500)

    def probes(results):
        height, width = results.shape[2:]
        points = results[:, :2, [height // 4, 3 * height // 4]][..., [width // 4, 3 * width // 4]].float()
        return torch.cat([points.flatten(1), (points[:, :, 1] - points[:, :, 0]).flatten(1)], dim=1)

    assert_same_distribution(probes(ours(name, images, **arguments)), probes(theirs(name, images, **arguments)))


def test_each_box_is_resized_as_pil_resizes_the_crop():
    images, boxes = noise(3, 3, 20, 26), np.array([[0, 0, 20, 26], [3, 9, 5, 17], [19, 2, 1, 4]])
    for image, box, result in zip(images, boxes, sampling.resample(images, boxes, (8, 10), "bilinear"), strict=True):
        expected = tvf.resized_crop(tvf.to_pil_image(image), *box.tolist(), [8, 10])
        assert gap(result, tvf.pil_to_tensor(expected)).max() <= 1


@pytest.mark.parametrize(("kernel_size", "radius"), [(4, (2, 2)), (5, (2, 2)), ((3, 7), (3, 1)), (1, (0, 0))])
def test_blur_is_a_gaussian_with_reflected_borders(kernel_size, radius):
    images = noise(2, 3, 9, 12)
    expected = ndimage.gaussian_filter(images.double().numpy(), 1.3, mode="mirror", radius=radius, axes=(2, 3))
    assert gap(ours("GaussianBlur", images, kernel_size=kernel_size, sigma=1.3), torch.tensor(expected)).max() < 0.51


def test_blur_draws_sigma_per_image():
    dots = torch.zeros(500, 1, 5, 5)
    dots[..., 2, 2] = 1
    blurred = ours("GaussianBlur", dots, kernel_size=3)[:, 0, 2]
    sigma = (-0.5 / (blurred[:, 1] / blurred[:, 2]).log()).sqrt()
    assert_same_distribution(sigma, np.linspace(0.1, 2, 500))


def test_random_apply_takes_all_or_none():
    image = noise(3, 4, 4)
    flips = [dict(type="RandomHorizontalFlip", p=1), dict(type="RandomVerticalFlip", p=1)]
    seen = outcomes(ours("RandomApply", copies(image, 1000), transforms=flips, p=0.8))
    assert seen.keys() == outcomes([image, image.flip(1, 2)]).keys()
    assert seen[image.numpy().tobytes()] == pytest.approx(200, abs=40)


def test_normalize_matches_torchvision_with_or_without_to_tensor():
    images, statistics = noise(2, 3, 4, 4), dict(mean=(0.4, 0.5, 0.6), std=(0.1, 0.2, 0.3))
    expected = tv.Normalize(**statistics)(images / 255)
    torch.testing.assert_close(ours("Normalize", images, **statistics), expected)
    torch.testing.assert_close(ours("Normalize", ours("ToTensor", images), **statistics), expected)


def test_noise_is_on_the_unit_scale_and_clips_floats_only_when_asked():
    features = ours("GaussianNoise", torch.full((100, 100), 5.0), mean=1, sigma=0.5)
    assert (features.mean(), features.std()) == pytest.approx((6, 0.5), abs=0.02)
    images = ours("GaussianNoise", torch.full((10, 1, 32, 32), 128, dtype=torch.uint8), sigma=0.1).float()
    assert (images.mean(), images.std()) == pytest.approx((128, 25.5), abs=0.7)
    assert ours("GaussianNoise", torch.full((1, 1, 32, 32), 255, dtype=torch.uint8), sigma=0.1).min() > 128
    assert ours("GaussianNoise", torch.zeros(50, 50), sigma=1, clip=True).aminmax() == (0, 1)


@pytest.mark.parametrize(("color", "choices"), [(True, 14), (False, 9)])
def test_usbs_randaugment_always_applies_what_it_draws_and_cuts_out_up_to_half_the_width(color, choices):
    image = noise(3, 40, 40) // 2 + 127
    results = ours("RandAugmentUSB", copies(image, 2000), n=1, color=color)
    cut = (results == torch.tensor([125, 123, 114], dtype=torch.uint8).view(3, 1, 1)).all(1)
    unchanged = ((results == image).all(1) | cut).all(2).all(1).float().mean()
    # Identity, and the few warps and thresholds that are too slight to move a pixel.
    assert 1 / choices - 0.02 < unchanged < 1 / choices + 0.06
    sides = cut.sum(1).amax(1).float()
    assert (sides.min(), sides.max()) == (1, 20)
    assert sides.mean() == pytest.approx(9.8, abs=0.7)

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter
from support.embeddings import blobs, rng

from ssl_toolbox.data.features.thumbnails import thumbnails_of
from ssl_toolbox.probe.duplicates import components, find_leaks, join_groups
from ssl_toolbox.probe.feature_index import FeatureIndex


def test_components_and_groups_join_transitively():
    assert components(6, torch.tensor([5, 3, 4]), torch.tensor([3, 1, 2])).tolist() == [0, 1, 2, 1, 2, 1]
    copies, groups = torch.tensor([0, 1, 1, 3, 4, 5]), torch.tensor([70, 70, 9, 9, -1, -1])
    assert join_groups(copies, groups).tolist() == [0, 0, 0, 0, 4, 5]


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_copies_and_bursts_are_found_at_any_scale(scale):
    features, _ = blobs([100, 100])
    burst = features[7] + 0.1 * torch.randn(40, 48, generator=rng(1))
    found = FeatureIndex(scale * torch.cat([features, features[[3]], burst])).duplicate_of
    assert found.tolist() == [*range(200), 3, *[7] * 40]


def test_a_long_video_is_one_chain_but_its_ends_are_no_duplicates():
    video = torch.randn(48, generator=rng(2)) + 0.2 * torch.randn(200, 48, generator=rng(1)).cumsum(0)
    index = FeatureIndex(torch.cat([blobs([300, 300])[0], video]))
    assert index.chains.tolist() == [*range(600), *[600] * 200]
    assert index.duplicate_of[600] == index.duplicate_of[601] != index.duplicate_of[-1]


def test_leaks_are_the_copied_test_rows():
    train, test = blobs([100, 100], width=32, draw=1)[0], blobs([20, 20], width=32, draw=2)[0]
    test[4], test[30] = train[17], train[150] + 0.05
    assert find_leaks(torch.cat([train, test]), 200) == {204: 17, 230: 150}


def small_copies(images, folder):
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    return thumbnails_of([folder / f"{number}.png" for number in range(len(images))], None)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))


def tile(seed, contrast=25):
    """Faint, smooth texture on a common ground, like open sea from above."""
    noise = np.random.default_rng(seed).normal(size=(96, 96))
    return Image.fromarray((90 + contrast * gaussian_filter(noise, 2) + np.linspace(0, 30, 96)).astype(np.uint8))


def resaved(image):
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return Image.open(file)


EDITS = [resaved, lambda image: image.resize((60, 60)), ImageOps.mirror, lambda image: image.rotate(90)]


def test_edited_copies_of_uniform_tiles_are_leaks_and_other_tiles_are_not(tmp_path):
    pixels = small_copies([*map(tile, range(130)), *(edit(tile(n)) for n, edit in enumerate(EDITS))], tmp_path)
    features = blobs([134])[0]  # which know nothing of the copies
    assert find_leaks(features, 100, pixels) == {130: 0, 131: 1, 132: 2, 133: 3}
    assert FeatureIndex(features, pixels=pixels).duplicate_of.tolist() == [*range(130), 0, 1, 2, 3]


def test_different_weaves_of_one_period_are_no_duplicates(tmp_path):
    cells = np.random.default_rng(0).integers(255, size=(30, 7, 7), dtype=np.uint8)
    pixels = small_copies([Image.fromarray(np.tile(cell, (8, 8))) for cell in cells], tmp_path)
    assert FeatureIndex(blobs([30])[0], pixels=pixels).duplicate_of.tolist() == list(range(30))


def test_copies_that_are_tilted_cropped_and_mirrored_at_once_form_a_chain_for_each_picture(tmp_path):
    def augmented(image, draw):
        left, top = draw.uniform(4, 16, 2)
        side = draw.uniform(66, 80)
        image = image.rotate(draw.uniform(-10, 10), Image.Resampling.BICUBIC).crop((left, top, left + side, top + side))
        return ImageOps.mirror(image) if draw.random() < 0.5 else image

    draw = np.random.default_rng(0)
    pixels = small_copies([augmented(tile(number // 3, 200), draw) for number in range(90)], tmp_path)
    # A backbone finds such copies near each other, but not much nearer than other pictures.
    features = blobs([30])[0].repeat_interleave(3, 0) + 0.9 * torch.randn(90, 48, generator=rng(1))
    assert len(FeatureIndex(features).chains.unique()) > 85
    chains = FeatureIndex(features, pixels=pixels).chains
    assert (chains // 3 == torch.arange(90) // 3).all()
    assert len(chains.unique()) <= 33

import cv2
import numpy as np
import pytest
from PIL import Image

from ssl_toolbox import DataError, build_dataset
from ssl_toolbox.data.images import pixel_range
from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.images.pixel_range import measure_range

RAMP = np.arange(256).reshape(16, 16)


def written(folder, *arrays):
    paths = [str(folder / f"{n}.tif") for n in range(len(arrays))]
    for path, values in zip(paths, arrays, strict=True):
        cv2.imwrite(path, values)
    return paths


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (RAMP.astype("u2"), (0, 255)),
        (RAMP.astype("u2") * 4, (0, 1023)),
        (np.where(RAMP == 5, 65535, RAMP * 16).astype("u2"), (0, 4095)),
        (np.dstack([RAMP * 16] * 3).astype("u2"), (0, 4095)),
        (RAMP.astype("u2") * 257, (0, 65535)),
        (np.where(RAMP < 9, -9999, RAMP / 255).astype("f4"), (0, 1)),
        (np.where(RAMP < 56, 0, 30000 + RAMP).astype("u2"), (30036, 30275)),
        ((RAMP * 8 - 1000).astype("i2"), (-1202, 1242)),
    ],
)
def test_the_range_is_the_customary_one_or_else_that_of_the_values(tmp_path, values, expected):
    assert measure_range(written(tmp_path, values)) == pytest.approx(expected, abs=0.5)


def test_a_dark_image_stays_darker_than_a_bright_one(tmp_path):
    (tmp_path / "a").mkdir()
    written(tmp_path / "a", RAMP.astype("u2") * 16, RAMP.astype("u2") * 4, np.dstack([RAMP * 8] * 3).astype("u2"))
    section = {"type": "ImageFolder", "root": tmp_path}
    data = build_dataset(section)
    assert data.preprocessing["pixel_range"] == [0, 4095]
    assert [np.max(data.splits["labeled"].input(n)) for n in range(3)] == [254, 64, 127]
    preloaded = build_dataset(section | {"preload": True, "image_size": 16})
    assert preloaded.splits["labeled"].items.amax((1, 2, 3)).tolist() == [254, 64, 127]
    assert preloaded.preprocessing["pixel_range"] == [0, 4095]


@pytest.mark.parametrize(("stored", "brightest"), [({}, 16), ({"pixel_range": [0, 8160]}, 128)])
def test_a_checkpoint_keeps_its_range_or_its_lack_of_one(tmp_path, stored, brightest):
    (tmp_path / "a").mkdir()
    written(tmp_path / "a", RAMP.astype("u2") * 16)
    data = build_dataset({"type": "ImageFolder", "root": tmp_path}, checkpoint={"preprocessing": stored})
    assert np.max(data.splits["labeled"].input(0)) == brightest


@pytest.mark.parametrize(("train", "test"), [(16, 257), (257, 16)])
def test_a_test_set_of_another_depth_is_refused(tmp_path, train, test):
    for split, scale in (("train", train), ("test", test)):
        (tmp_path / split / "a").mkdir(parents=True)
        written(tmp_path / split / "a", RAMP.astype("u2") * scale)
    section = {"type": "ImageFolder", "root": tmp_path}
    with pytest.raises(DataError, match=r"the test images have values .* 'data pixel_range \["):
        build_dataset(section)
    build_dataset(section | {"pixel_range": [0, 65535]})


def test_8_bit_images_are_not_decoded_for_it(tmp_path, monkeypatch):
    monkeypatch.delattr(pixel_range, "_some_values")
    assert measure_range(written(tmp_path, RAMP.astype("u1"))) is None


@pytest.mark.parametrize(("gap", "tags"), [(-9999, {}), (np.nan, {}), (-3.4e38, {}), (-5, {42113: "-5"})])
def test_no_data_is_black_and_the_rest_keeps_its_levels(tmp_path, gap, tags):
    Image.fromarray(np.where(RAMP < 16, gap, RAMP / 255).astype("f4")).save(tmp_path / "a.tif", tiffinfo=tags)
    assert np.array_equal(load_image(tmp_path / "a.tif", grayscale=True), np.where(RAMP < 16, 0, RAMP))

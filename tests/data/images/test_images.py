import io
import struct
import sys

import numpy as np
import pytest
from PIL import Image, ImageCms

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.images.decoding import find_unreadable, load_image, report_skipped, stack_images
from ssl_toolbox.data.preprocessing import as_image


def palette_image():
    image = Image.new("P", (4, 3), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


def deep(value, dtype):
    return Image.fromarray(np.full((3, 4), value, dtype))


@pytest.mark.parametrize(
    ("name", "image", "options", "colour"),
    [
        ("rgb.PNG", Image.new("RGB", (4, 3), (10, 200, 30)), {}, (10, 200, 30)),
        ("grey.png", Image.new("L", (4, 3), 90), {}, (90, 90, 90)),
        ("bits.png", Image.new("1", (4, 3), 1), {}, (255, 255, 255)),
        ("palette.gif", palette_image(), {}, (10, 200, 30)),
        ("clear_palette.png", palette_image(), {"transparency": 1}, (255, 255, 255)),
        ("clear.png", Image.new("RGBA", (4, 3), (0, 0, 0, 0)), {}, (255, 255, 255)),
        ("half_clear.png", Image.new("RGBA", (4, 3), (255, 0, 0, 51)), {}, (255, 204, 204)),
        ("grey_alpha.png", Image.new("LA", (4, 3), (0, 51)), {}, (204, 204, 204)),
        ("cyan.jpg", Image.new("CMYK", (4, 3), (255, 0, 0, 0)), {}, (0, 255, 255)),
        ("lab.tif", Image.new("LAB", (4, 3), (255, 128, 128)), {}, (255, 255, 255)),
        ("sixteen.png", deep(100 * 257, np.uint16), {}, (100, 100, 100)),
        ("sixteen.pgm", deep(100 * 257, np.uint16), {}, (100, 100, 100)),
        ("big_endian.tif", deep(100 * 257, ">u2"), {}, (100, 100, 100)),
        ("float.tif", deep(0.2, np.float32), {}, (51, 51, 51)),
        ("really_png.jpg", Image.new("RGB", (4, 3), (10, 200, 30)), {"format": "PNG"}, (10, 200, 30)),
    ],
)
def test_every_mode_becomes_rgb_or_grey(tmp_path, name, image, options, colour):
    image.save(tmp_path / name, **options)
    rgb, grey = load_image(tmp_path / name), load_image(tmp_path / name, grayscale=True)
    assert (rgb.mode, grey.mode, rgb.size) == ("RGB", "L", (4, 3))
    assert rgb.getpixel((1, 1)) == pytest.approx(colour, abs=1)
    assert grey.getpixel((1, 1)) == pytest.approx(np.dot(colour, [0.299, 0.587, 0.114]), abs=1.5)


def test_values_beyond_the_usual_range_are_stretched(tmp_path):
    Image.fromarray(np.array([[-1000, 0, 4000]], np.float32)).save(tmp_path / "scan.tif")
    assert np.asarray(load_image(tmp_path / "scan.tif", grayscale=True)).tolist() == [[0, 51, 255]]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_applied_once(tmp_path, name):
    stored = Image.new("L", (32, 16))
    stored.paste(255, (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned clockwise, so the bright left half is on top
    stored.save(tmp_path / name, exif=exif)
    upright = load_image(tmp_path / name, grayscale=True)
    assert upright.size == (16, 32)
    assert upright.getpixel((8, 4)) > 200 > 50 > upright.getpixel((8, 28))


def test_unreadable_files_are_found_and_named(tmp_path):
    whole = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(whole, "JPEG")
    contents = {"whole.jpg": whole.getvalue(), "cut.jpg": whole.getvalue()[:-500], "empty.png": b"", "page.jpg": b"<p>"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    paths = [tmp_path / name for name in [*contents, "gone.jpg"]]
    unreadable = find_unreadable(paths)
    assert list(unreadable) == list(stack_images(paths, 8)[1]) == [1, 2, 3, 4]
    for position, message in unreadable.items():
        assert str(paths[position]) in message
        with pytest.raises(DataError, match=paths[position].name):
            load_image(paths[position])


def test_the_pixel_limit_is_checked_before_decoding(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 10000 255\n")
    with pytest.raises(DataError, match=r"huge\.pgm: it has more than 178,956,970 pixels"):
        load_image(tmp_path / "huge.pgm")


def test_postscript_never_reaches_an_interpreter(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "a.png", format="EPS")
    with pytest.raises(DataError, match="it is not a JPEG"):
        load_image(tmp_path / "a.png")


def test_stacking_keeps_the_central_square_of_any_shape(tmp_path):
    wide = Image.new("RGB", (120, 20), "red")
    wide.paste("blue", (40, 0, 80, 20))
    wide.save(tmp_path / "wide.png")
    Image.new("L", (3, 5), 7).save(tmp_path / "small.png")
    stack, _ = stack_images([tmp_path / "wide.png", tmp_path / "small.png"], 10)
    assert stack.shape == (2, 3, 10, 10)
    assert [image.flatten(1).unique(dim=1).flatten().tolist() for image in stack] == [[0, 0, 255], [7, 7, 7]]


@pytest.mark.parametrize(("subject", "background"), [(255, 0), (240, 0), (200, 255), (0, 255)])
def test_only_a_subject_that_white_would_hide_goes_on_black(tmp_path, subject, background):
    image = Image.new("LA", (8, 8), (255, 0))
    image.paste((subject, 255), (2, 2, 6, 6))
    image.save(tmp_path / "icon.png")
    for seen in (load_image(tmp_path / "icon.png"), as_image(image)):
        assert (seen.getpixel((0, 0))[0], seen.getpixel((4, 4))[0]) == (background, subject)


def test_heic_opens_with_its_extra_whatever_the_ending(tmp_path, monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(Image.new("RGB", (16, 16), (10, 200, 30))).save(tmp_path / "phone.jpg")
    assert load_image(tmp_path / "phone.jpg").getpixel((8, 8)) == pytest.approx((10, 200, 30), abs=8)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DataError, match=r"phone\.jpg: a HEIC photo needs .*\[heic\]"):
        load_image(tmp_path / "phone.jpg")


@pytest.mark.parametrize("infrared", [np.arange(64), np.zeros(64), np.arange(64) * 4 % 200, np.arange(64) * 9])
def test_a_fourth_band_that_is_no_mask_leaves_the_colours_alone(tmp_path, infrared):
    colours = np.random.default_rng(0).integers(0, 255, (8, 8, 3), np.uint8)
    bands = np.dstack([colours, infrared.clip(0, 255).reshape(8, 8).astype(np.uint8)])
    Image.fromarray(bands).save(tmp_path / "tile.tif")
    with Image.open(tmp_path / "tile.tif") as opened:
        for seen in (load_image(tmp_path / "tile.tif"), as_image(opened), as_image(bands)):
            assert np.array_equal(seen, colours)


def test_a_mask_in_a_tiff_is_transparency(tmp_path):
    image = Image.new("RGBA", (8, 8))
    image.paste((0, 0, 0, 255), (2, 2, 6, 6))
    image.save(tmp_path / "icon.tif")
    assert np.asarray(load_image(tmp_path / "icon.tif", grayscale=True))[[0, 4], [0, 4]].tolist() == [255, 0]


def test_bands_that_are_not_colours_are_refused_and_overviews_are_not(tmp_path):
    band = Image.new("L", (8, 8), 9)
    band.save(tmp_path / "pages.tif", save_all=True, append_images=[band, band])
    band.save(tmp_path / "pyramid.tif", save_all=True, append_images=[band.reduce(2)])
    band.convert("RGB").save(tmp_path / "bands.tif")
    is_rgb, is_grey = (struct.pack("<HHIH", 262, 3, 1, photometric) for photometric in (2, 1))
    (tmp_path / "bands.tif").write_bytes((tmp_path / "bands.tif").read_bytes().replace(is_rgb, is_grey))
    for name in ("pages.tif", "bands.tif"):
        with pytest.raises(DataError, match=r"tif: .*bands"):
            load_image(tmp_path / name)
    assert np.array_equal(load_image(tmp_path / "pyramid.tif", grayscale=True), band)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_a_colour_profile_is_applied_once(tmp_path, name):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_blue = srgb.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")
    for profile, colour in ((red_is_blue, (30, 100, 200)), (srgb, (200, 100, 30)), (b"broken", (200, 100, 30))):
        Image.new("RGB", (8, 8), (200, 100, 30)).save(tmp_path / name, icc_profile=profile)
        with Image.open(tmp_path / name) as opened:
            for seen in (as_image(load_image(tmp_path / name)), as_image(opened)):
                assert seen.getpixel((4, 4)) == pytest.approx(colour, abs=2)


def test_a_jpeg_beyond_the_pixel_limit_is_read_at_half_its_size(tmp_path, monkeypatch):
    Image.new("RGB", (160, 120), (10, 200, 30)).save(tmp_path / "phone.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 9000)
    assert [load_image(tmp_path / "phone.jpg", at_least=side).size[0] for side in (None, 500, 30)] == [80, 80, 40]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4000)
    with pytest.raises(DataError, match="more than 8,000 pixels"):
        load_image(tmp_path / "phone.jpg")


@pytest.mark.parametrize(("most", "count"), [(0, 1), (1, 12), (1, 39), (50, 1000)])
def test_one_unreadable_image_or_a_twentieth_may_be_skipped(most, count):
    report_skipped(dict.fromkeys(range(most), "a.png is damaged"), count, "photos")
    with pytest.raises(DataError, match=r"photos.*a\.png is damaged"):
        report_skipped(dict.fromkeys(range(most + 1), "a.png is damaged"), count, "photos")

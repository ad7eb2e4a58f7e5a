"""Which of an image's bands are its colours, and what its colour profile makes of them."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageChops, ImageCms, TiffImagePlugin

_SUBFILE_TYPE, _PREMULTIPLIED = 254, (1,)


def check_bands(opened: Image.Image) -> None:
    """Pillow would give the first band of such a TIFF for the whole."""
    if not isinstance(opened, TiffImagePlugin.TiffImageFile):
        return
    if (bands := opened.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)) > 1 and len(opened.getbands()) == 1:
        raise ValueError(f"its {bands} bands are not marked as red, green and blue")
    if opened.is_animated:
        size = opened.size
        with suppress(OSError, SyntaxError, TypeError, EOFError):  # a damaged second page
            opened.seek(1)
            if opened.size == size and not opened.tag_v2.get(_SUBFILE_TYPE, 0) & 0b101:  # no overview and no mask
                raise ValueError("it holds several pages or bands, not one picture")
        opened.seek(0)


def may_have_extra_band(opened: Image.Image) -> bool:
    """GDAL and others mark a TIFF's fourth band as alpha, whatever it holds."""
    tags = getattr(opened, "tag_v2", None)
    return bool(tags and opened.mode in ("RGBA", "LA") and tags.get(TiffImagePlugin.EXTRASAMPLES) != _PREMULTIPLIED)


def without_extra_band(opened: Image.Image) -> Image.Image:
    is_extra = may_have_extra_band(opened) and not is_mask(np.asarray(opened.getchannel("A")))
    return opened.convert(opened.mode[:-1]) if is_extra else opened


def is_mask(band: np.ndarray) -> bool:
    """Unlike infrared, transparency is clear in places, opaque in others, and seldom between."""
    clear, opaque = np.mean(band == 0), np.mean(band == 255)
    return bool(min(clear, opaque) > 0.005 and clear + opaque > 0.8)


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Of an opaque 8-bit image. A profile for another kind of pixels is a leftover of some conversion."""
    transform = srgb_transform(profile)
    if not transform or transform.input_mode != image.mode.replace("P", "RGB"):
        return image
    converted = transform.apply(image.convert(transform.input_mode))
    converted.info.clear()
    return converted


@lru_cache(64)
def srgb_transform(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is broken, or is one of the many that amount to sRGB."""
    with suppress(ImageCms.PyCMSError, OSError, KeyError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile or b""))
        mode = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}[source.profile.xcolor_space]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
        colours = Image.fromarray(np.mgrid[32:256:64, 32:256:64, 32:256:64].T.reshape(8, 8, 3).astype(np.uint8))
        colours = colours.convert(mode)
        if np.max(np.asarray(ImageChops.difference(transform.apply(colours), colours.convert("RGB")))) > 2:
            return transform
    return None

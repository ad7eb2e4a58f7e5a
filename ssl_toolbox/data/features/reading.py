"""Reading images for a backbone, and telling the cache which of them are read in a way of their own."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.images.deep_pixels import PixelRange
from ssl_toolbox.data.images.identity import Header, ImageFile, header_of
from ssl_toolbox.data.preprocessing import as_image
from ssl_toolbox.data.recordio.images import RecordImage
from ssl_toolbox.data.transforms.squash import is_elongated, squashed


@dataclass(frozen=True)
class Reading:
    """For a backbone that takes squares of `size`. The other fields are the `data` keys of those names."""

    size: int
    squash_beyond: float | None
    pixel_range: PixelRange | None

    def load(self, item: Any) -> Image.Image:
        """In RGB, and ready for the backbone's central crop."""
        if isinstance(item, str | ImageFile):
            path = item if isinstance(item, str) else item.path
            image = load_image(path, at_least=2 * self.size, pixel_range=self.pixel_range)
        else:
            image = (item.images[item.row] if isinstance(item, RecordImage) else as_image(item)).convert("RGB")
        return squashed(image, self.size) if self._squashes(_header(item)) else image

    def treatment(self, item: Any) -> str:
        """Empty for a plain 8-bit image that is not squashed, whose cached features serve under any settings."""
        header = _header(item)
        notes = {
            "squashed": self._squashes(header),
            f"scaled by {self.pixel_range}": header.deep_grey or (self.pixel_range and header.deep_colour),
            "on white or black": header.transparent,
            "if its last band is a mask": header.extra_band,
            "in sRGB": header.own_colours,
        }
        return ", ".join(note for note, holds in notes.items() if holds)

    def _squashes(self, header: Header) -> bool:
        """By a file's header, since a JPEG that is decoded at a reduced size has its sides rounded."""
        return self.squash_beyond is not None and is_elongated(header[:2], self.squash_beyond)


def _header(item: Any) -> Header:
    if isinstance(item, ImageFile):
        return item.header or header_of(item.path)
    if isinstance(item, RecordImage):
        return header_of(item.images.names[item.row], item.images.content(item.row))
    return header_of(item) if isinstance(item, str) else Header(*as_image(item).size)

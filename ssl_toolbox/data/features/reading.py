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
            image = _decoded(item).convert("RGB")
        return squashed(image, self.size) if self._squashes(item, _header(item)) else image

    def treatment(self, item: Any) -> str:
        """Empty for an opaque 8-bit image of ordinary shape, whose cached features serve under any settings."""
        notes = ["squashed"] if self._squashes(item, header := _header(item)) else []
        if header and (header.deep_grey or (self.pixel_range and header.deep_colour)):
            notes.append(f"scaled by {self.pixel_range}")
        if header and header.transparent:
            notes.append("on white or black")
        return ", ".join(notes)

    def _squashes(self, item: Any, header: Header | None) -> bool:
        """By a file's header, since a JPEG that is decoded at a reduced size has its sides rounded."""
        if self.squash_beyond is None:
            return False
        return is_elongated((header.width, header.height) if header else _decoded(item).size, self.squash_beyond)


def _header(item: Any) -> Header | None:
    return item.header if isinstance(item, ImageFile) else header_of(item) if isinstance(item, str) else None


def _decoded(item: Any) -> Image.Image:
    return item.images[item.row] if isinstance(item, RecordImage) else as_image(item)

"""Reading images for a backbone, and telling the cache which of them are read in a way of their own."""

from dataclasses import dataclass
from typing import Any

from PIL import Image

from ssl_toolbox.data.images.decoding import load_image, open_image
from ssl_toolbox.data.images.deep_pixels import PixelRange, is_deep_colour, is_deep_grey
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
        if isinstance(item, str):
            image = load_image(item, at_least=2 * self.size, pixel_range=self.pixel_range)
        else:
            image = _decoded(item).convert("RGB")
        return squashed(image, self.size) if self._squashes(item) else image

    def treatment(self, item: Any) -> str:
        """Empty for an opaque 8-bit image of ordinary shape, whose cached features serve under any settings."""
        notes = ["squashed"] if self._squashes(item) else []
        if isinstance(item, str):
            with open_image(item) as (header, _):
                if is_deep_grey(header) or (self.pixel_range and is_deep_colour(header)):
                    notes.append(f"scaled by {self.pixel_range}")
                if header.has_transparency_data:
                    notes.append("on white or black")
        return ", ".join(notes)

    def _squashes(self, item: Any) -> bool:
        if self.squash_beyond is None:
            return False
        if not isinstance(item, str):
            return is_elongated(_decoded(item).size, self.squash_beyond)
        with open_image(item) as (header, _):  # a JPEG that is decoded at a reduced size has its sides rounded
            return is_elongated(header.size, self.squash_beyond)


def _decoded(item: Any) -> Image.Image:
    return item.images[item.row] if isinstance(item, RecordImage) else as_image(item)

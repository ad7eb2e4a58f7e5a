"""InsightFace's verification files, such as lfw.bin: a pickle of 2N encoded images and N answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.files import require_fetched
from ssl_toolbox.data.images.decoding import load_image
from ssl_toolbox.data.unpickling import ArrayUnpickler

MOST_BYTES = 2**32


class EncodedImages:
    """`Items` that decode bytes each time they are asked."""

    def __init__(self, contents: Sequence[bytes], names: Sequence[str], grayscale: bool = False) -> None:
        self.contents, self.names, self.grayscale = contents, names, grayscale

    def __len__(self) -> int:
        return len(self.contents)

    def __getitem__(self, position: int) -> Image.Image:
        return load_image(self.names[position], self.grayscale, content=self.contents[position])


def read_verification_bin(file: Path, grayscale: bool = False) -> tuple[EncodedImages, np.ndarray, np.ndarray]:
    """The different images, each pair's two positions among them (N, 2), and whether it shows one identity."""
    images, answers = _unpickle(file)
    if len(images) != 2 * len(answers):
        raise _foreign(file, f"it has {len(images):,} images for {len(answers):,} pairs")
    for number, answer in enumerate(answers):
        if not isinstance(answer, int | float | np.number | np.bool_) or answer not in (0, 1):
            raise _foreign(file, f"the answer for pair {number} is neither true nor false")
    seen: dict[bytes, int] = {}
    names: list[str] = []
    positions = []
    for number, image in enumerate(images):
        if not isinstance(image, bytes | bytearray) and getattr(image, "dtype", None) != np.uint8:
            raise _foreign(file, f"image {number} is a {type(image).__name__}, not encoded bytes")
        positions.append(seen.setdefault(bytes(image), len(seen)))
        if len(seen) > len(names):
            names.append(f"{file}#{number}")
    pairs = np.array(positions, dtype=np.int64).reshape(-1, 2)
    return EncodedImages(list(seen), names, grayscale), pairs, np.array(answers, dtype=bool)


def _unpickle(file: Path) -> Sequence[Any]:
    require_fetched(file)
    try:
        if (size := file.stat().st_size) > MOST_BYTES:
            raise DataError(f"{file} is larger than the limit of {MOST_BYTES:,} bytes. Split it into several sets.")
        stream = file.open("rb")
    except OSError as error:
        raise DataError(f"cannot read {file}: {error.strerror}. Check the path.") from error
    with stream:
        try:
            content = ArrayUnpickler(stream, encoding="bytes").load()
        except Exception as error:  # a broken pickle can raise nearly anything
            reason = " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__
            is_short = isinstance(error, EOFError) or "truncated" in reason
            raise _foreign(file, f"it is cut short at byte {size:,}" if is_short else reason) from error
    if not _is_list(content) or len(content) != 2 or not all(map(_is_list, content)):
        raise _foreign(file, "it does not hold two lists")
    return content


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _foreign(file: Path, problem: str) -> DataError:
    return DataError(f"{file}: {problem}. It should be a pickle of (2N encoded images, N booleans). Fetch it again.")

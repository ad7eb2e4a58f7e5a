"""Moving a face's five landmarks to where InsightFace's models expect them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ssl_toolbox.data.images.decoding import load_image

FACE_SIZE = 112
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
"""The eyes, the nose and the corners of the mouth, from the image's left. A pixel's centre has whole coordinates."""


def align(image: Image.Image, landmarks: np.ndarray, size: int = FACE_SIZE) -> Image.Image:
    """The face under the least-squares similarity transform, sampled bilinearly, with black outside the image."""
    factor, shift = similarity(landmarks, TEMPLATE * size / FACE_SIZE)
    # Pillow maps from output to input, with centres at halves. It repeats edges, hence the black frame of one pixel.
    back = 1 / factor
    origin = (-0.5 - 0.5j - shift) * back + (1.5 + 1.5j)
    matrix = (back.real, -back.imag, origin.real, back.imag, back.real, origin.imag)
    return ImageOps.expand(image, 1).transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def similarity(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The complex factor and shift that bring points (..., N, 2), as x + iy, nearest to their targets."""
    points, goals = source @ [1, 1j], target @ [1, 1j]
    centred = points - points.mean(-1, keepdims=True)
    factor = (centred.conj() * goals).sum(-1) / (abs(centred) ** 2).sum(-1)
    return factor, goals.mean(-1) - factor * points.mean(-1)


def likeness(landmarks: np.ndarray) -> np.ndarray:
    """How much of the template's shape each set of landmarks (..., 5, 2) explains: 1 for all, 0 or NaN for none."""
    with np.errstate(all="ignore"):
        return abs(similarity(landmarks, TEMPLATE)[0]) ** 2 * landmarks.var(-2).sum(-1) / TEMPLATE.var(0).sum()


class AlignedImages:
    """`Items` that decode and align a file each time they are asked."""

    def __init__(
        self, paths: Sequence[str | Path], landmarks: np.ndarray, size: int = FACE_SIZE, grayscale: bool = False
    ) -> None:
        self.paths, self.landmarks, self.size, self.grayscale = paths, landmarks, size, grayscale

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, position: int) -> Image.Image:
        return align(load_image(self.paths[position], self.grayscale), self.landmarks[position], self.size)

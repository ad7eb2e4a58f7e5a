"""Audio as a plugin: the spoken digits as log-mel spectrograms of varying length, their views, and a small model."""

import math
import re
import wave
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox import DATASETS, MODELS, TRANSFORMS, BelowOne, DataError, Network, PositiveInt, Samples, Source

RATE, WINDOW, HOP, BANDS = 8000, 256, 128, 32
TEST_TAKES = 5


@DATASETS.register_module(name="SpokenDigits")
def spoken_digits(root: str = "data/spoken_digits") -> Source:
    """The Free Spoken Digit Dataset's files DIGIT_SPEAKER_TAKE.wav. Takes 0 to 4 are its official test set."""
    files = sorted(Path(root).glob("[0-9]_*.wav"))
    takes = [re.fullmatch(r"\d_.+_(\d+)", file.stem) for file in files]
    if not files or not all(takes):
        raise DataError(f"{root} should hold files with names like 7_jackson_32.wav. Check data.root.")
    labels = [int(file.name[0]) for file in files]
    everything = Samples([log_mel(file) for file in files], labels, truth=labels, names=list(map(str, files)))
    in_test = torch.tensor([int(take[1]) < TEST_TAKES for take in takes if take])
    return Source(everything.subset(~in_test), list("0123456789"), test=everything.subset(in_test), collate=collate)


def log_mel(file: Path) -> Tensor:
    """(bands, frames) without the quiet ends. The loudest point is 2, whatever the volume, and 60 dB less is 0."""
    try:
        with wave.open(str(file)) as sound:
            form, frames = sound.getparams()[:3], sound.readframes(sound.getnframes())
    except (wave.Error, EOFError) as error:
        raise DataError(f"{file} is damaged, or not a WAV file. Replace it.") from error
    if form != (1, 2, RATE) or not frames:
        raise DataError(f"{file} should hold mono, 16-bit sound at {RATE} Hz. Convert it.")
    samples = torch.frombuffer(bytearray(frames), dtype=torch.int16).float()
    window = torch.hann_window(WINDOW)
    power = torch.stft(samples, WINDOW, HOP, window=window, pad_mode="constant", return_complex=True).abs().square()
    mels = torch.log1p(torch.linspace(0, RATE / 2, len(power)) / 700) / math.log1p(RATE / 2 / 700) * (BANDS + 1)
    triangles = (1 - (mels - torch.arange(1, BANDS + 1)[:, None]).abs()).clamp(min=0)
    decibels = 10 * (triangles @ power + 1e-9).log10()
    levels = (decibels - decibels.max() + 60).clamp(min=0) / 30
    spoken = (levels.amax(0) > 1).nonzero()[:, 0]
    return levels[:, spoken[0] : spoken[-1] + 1]


def collate(spectrograms: list[Tensor]) -> dict[str, Tensor]:
    """Pads to the longest, and marks the frames that are real."""
    lengths = torch.tensor([each.shape[1] for each in spectrograms])
    padded = [F.pad(each, (0, int(lengths.max()) - each.shape[1])) for each in spectrograms]
    return {"spectrogram": torch.stack(padded), "mask": (torch.arange(int(lengths.max())) < lengths[:, None]).float()}


@TRANSFORMS.register_module()
class Distort:
    """Changes the tempo, pitch and timbre, and blanks a stretch of each axis as SpecAugment does (Park et al., 2019).

    Args:
        tempo: the largest change of length, as a share.
        pitch: the largest shift, in bands.
        timbre: the size of a smooth random gain over the bands.
        blank: the largest share of each axis that is blanked.
    """

    def __init__(self, tempo: BelowOne, pitch: float = 0.0, timbre: float = 0.0, blank: BelowOne = 0.0) -> None:
        self.tempo, self.pitch, self.timbre, self.blank = tempo, pitch, timbre, blank

    def __call__(self, spectrogram: Tensor) -> Tensor:
        tempo, pitch, *gains = (2 * torch.rand(6) - 1).tolist()
        frames = max(2, round(spectrogram.shape[1] * (1 + self.tempo * tempo)))
        stretched = F.interpolate(spectrogram[None], frames, mode="linear")[0]
        bands = torch.arange(BANDS)
        shifted = (1 - (bands[:, None] + self.pitch * pitch - bands).abs()).clamp(min=0) @ stretched
        gain = F.interpolate(torch.tensor([[gains]]), BANDS, mode="linear", align_corners=True)[0].T
        result = (shifted + self.timbre * gain * (shifted > 0)).clamp(min=0)
        for axis, (size, place) in enumerate(torch.rand(2, 2).tolist()):
            length = int(self.blank * size * result.shape[axis])
            result.narrow(axis, int(place * (result.shape[axis] - length)), length).zero_()
        return result


class _Head(nn.Linear):
    def forward(self, features: Tensor, labels: Tensor | None = None) -> Tensor:
        return super().forward(features)


@MODELS.register_module()
class FrameConvolutions(Network):
    """Convolutions over time, pooled over the real frames. The mask keeps a recording's answer apart from its batch."""

    def __init__(self, num_classes: PositiveInt, width: PositiveInt = 64) -> None:
        super().__init__()
        shapes = [(BANDS, 1), (width, 2), (width, 3)]
        self.convolutions = nn.ModuleList(nn.Conv1d(n, width, 5, padding="same", dilation=d) for n, d in shapes)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in shapes)
        self.head, self.projection = _Head(width, num_classes), nn.Linear(width, 32)

    def embed(self, inputs: dict[str, Tensor]) -> Tensor:
        frames, mask = inputs["spectrogram"], inputs["mask"][:, None]
        count = mask.sum(2, keepdim=True)
        frames = (frames - frames.sum(2, keepdim=True) / count) * mask  # a band's mean is mostly the voice's
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            frames = norm(convolution(frames).mT).relu().mT * mask
        return frames.sum(2) / count[:, 0]

    def project(self, features: Tensor) -> Tensor:
        return F.normalize(self.projection(features))

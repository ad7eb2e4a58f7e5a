import pytest
import torch
from PIL import Image

from ssl_toolbox.data.features import extraction
from ssl_toolbox.data.features.reading import Reading


class Linear(torch.nn.Linear):
    """Features of `offset` plus the shade. bf16 has 8 bits, so it cannot tell shades apart beside a large offset."""

    architecture, image_size, widths = {}, 1, [1]
    inference_batch_size, inference_lanes = staticmethod(lambda: 64), staticmethod(lambda: 2)

    def __init__(self, offset):
        super().__init__(1, 1)
        self.load_state_dict({"weight": torch.full((1, 1), 1.001), "bias": torch.full((1,), offset)})
        self.fingerprint = lambda: str(offset)

    def parts(self):
        return [self]

    def crop(self, image):
        return torch.tensor(image.getpixel((0, 0)), dtype=torch.uint8).view(3, 1, 1)

    def embed_crops(self, crops):
        return self(crops[:, 0, 0].float())


@pytest.fixture(autouse=True)
def fast_in_bf16(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path))
    monkeypatch.setattr(extraction, "fastest_precision", lambda _: "bf16")


def is_exact(offset=0.0, count=250, may_reduce=True, keep=True):
    images = [Image.new("RGB", (1, 1), (shade,) * 3) for shade in range(count)]
    found = extraction.extracted(images, lambda: Linear(offset), Reading(1, None, None), may_reduce, keep)
    return found.values[:, 0].equal((torch.arange(count) * 1.001 + offset).half())


def test_bf16_features_serve_only_those_who_accept_them():
    assert not is_exact()
    assert is_exact(may_reduce=False)
    assert not is_exact(count=100)  # they are in the cache, and a run stays as it was


def test_exact_features_serve_everyone():
    assert is_exact(may_reduce=False)
    assert is_exact()


def test_bf16_needs_enough_images_the_hardware_and_images_that_it_tells_apart(monkeypatch, tmp_path):
    assert is_exact(count=100, keep=False)
    assert is_exact(offset=8000.0, keep=False)
    monkeypatch.setattr(extraction, "fastest_precision", lambda _: "fp32")
    assert is_exact(keep=False)
    assert not list(tmp_path.iterdir())

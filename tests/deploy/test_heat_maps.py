import numpy as np
import pytest
import torch
from PIL import Image
from support.fitting import save_backbone

import ssl_toolbox
from ssl_toolbox import Network, Predictor
from ssl_toolbox.data.preprocessing import Preprocessing
from ssl_toolbox.deploy.heat_maps import evidence, heat_map


class Redness(Network):
    """Its second class speaks for red, and its first for green."""

    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 2, 1, bias=False).requires_grad_(False)
        self.convolution.weight.copy_(torch.tensor([[0.0, 1, 0], [1, 0, 0]])[..., None, None])

    def embed(self, inputs):
        return self.convolution(inputs).relu_().mean((2, 3))

    def classify(self, features, labels=None):
        return features


def test_the_map_shows_the_predicted_class_and_not_the_other():
    model = Predictor(Redness(), ["green", "red"], Preprocessing([], "RGB", None), torch.device("cpu"))
    image = Image.new("RGB", (40, 20))
    image.paste("red", (30, 2, 38, 10))
    image.paste("lime", (2, 12, 6, 16))
    heat = evidence(model, model.preprocessing([image], model.device))
    assert heat[3:9, 31:37].min() > 0.5 > heat[:, :29].max()
    assert heat_map(model, image).size == (224, 112)


@pytest.mark.parametrize("corner", [(0, 1), (1, 0)])
def test_a_transformers_peak_is_on_the_patch_that_makes_the_class(tmp_path, monkeypatch, corner):
    monkeypatch.setenv("SSL_TOOLBOX_CACHE", str(tmp_path / "cache"))
    save_backbone(tmp_path / "net")
    rng = np.random.default_rng(0)

    def picture(stain=None):
        pixels = rng.normal(128, 12, (32, 32, 3)).astype(np.uint8)
        if stain is not None:
            pixels[8 * stain[0] : 8 * stain[0] + 8, 8 * stain[1] : 8 * stain[1] + 8] = (255, 0, 0)
        return Image.fromarray(pixels)

    images = [picture(rng.integers(4, size=2) if n % 2 else None) for n in range(40)]
    result = ssl_toolbox.fit(
        (images, ["clean", "stained"] * 20), tmp_path / "out", backbone=str(tmp_path / "net"), image_size=32
    )
    model, place = ssl_toolbox.load(result.out), (3 * corner[0], 2 * corner[1])
    heat = evidence(model, model.preprocessing([picture(place)], model.device))
    assert tuple(each // 8 for each in divmod(int(heat.argmax()), 32)) == place

"""USB's own FixMatch (`semilearn` 0.3.2), or its training on labels alone, on a pretrained network for a given time.

The views, batch sizes and optimizer are those of its EuroSAT recipe. The network is the one that `--finetune auto`
tunes there on a CPU. The schedule follows the clock, and the evaluations do not count against it.
"""

import contextlib
import importlib
import io
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torchvision import transforms
from usb_recipe import SETTINGS, import_usb

from ssl_toolbox.project.recipe import COMPANION

SIZE, POINTS, WARM_UP = 64, 10, 0.025


class Network(torch.nn.Module):
    def __init__(self, num_classes: int, **_: Any) -> None:
        super().__init__()
        self.model: Any = timm.create_model(COMPANION, pretrained=True, num_classes=num_classes)
        self.model.layer4, self.model.fc = torch.nn.Identity(), torch.nn.Linear(256, num_classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.model.forward_head(self.model.forward_features(images), pre_logits=True)
        return {"logits": self.model.fc(features), "feat": features}


def curve(
    train: list[tuple[Path, str]], test: list[tuple[Path, str]], fixmatch: bool, minutes: float, rate: float, seed: int
) -> list[tuple[float, float]]:
    """The test accuracy after each tenth of the minutes."""
    torch.manual_seed(seed)
    names, method = sorted({name for _, name in test}), "fixmatch" if fixmatch else "supervised"
    semilearn, end = import_usb(torch.device("cpu")), [transforms.ToTensor(), transforms.Normalize(*_statistics())]
    start = [transforms.Resize((SIZE, SIZE)), transforms.RandomCrop(SIZE, SIZE // 8, padding_mode="reflect")]
    start += [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
    randaugment = importlib.import_module("semilearn.datasets.augmentation").RandAugment(3, 5)
    weak, strong = transforms.Compose([*start, *end]), transforms.Compose([*start, randaugment, *end])

    def data_set(listed: list[tuple[Path, str]], is_unlabeled: bool) -> Any:
        images = [Image.open(path).convert("RGB") for path, _ in listed]
        labels = [names.index(name) if name else 0 for _, name in listed]
        return semilearn.BasicDataset(method, images, labels, len(names), weak, is_unlabeled, strong)

    labeled = data_set([each for each in train if each[1]], False)
    sets = {"train_lb": labeled, "train_ulb": data_set(train, True), "eval": labeled, "test": None}
    vars(importlib.import_module("semilearn.core.algorithmbase"))["get_dataset"] = lambda *_: sets
    own = dict(algorithm=method, num_classes=len(names), batch_size=8, uratio=1, optim="AdamW", lr=rate, num_workers=0)
    with contextlib.redirect_stdout(io.StringIO()):
        settings = semilearn.get_config(SETTINGS | own | dict(num_train_iter=100_000, epoch=1))
        algorithm = semilearn.get_algorithm(settings, Network, None, None)
    batches = zip(algorithm.loader_dict["train_lb"], algorithm.loader_dict["train_ulb"], strict=True)
    plain = transforms.Compose([start[0], *end])
    images = torch.stack([plain(Image.open(path).convert("RGB")) for path, _ in test])
    truth, points, seconds = np.array([names.index(name) for _, name in test]), [], 0.0
    for point in range(1, POINTS + 1):
        algorithm.model.train()
        while (progress := seconds / 60 / minutes) < point / POINTS:
            started = time.monotonic()
            for group in algorithm.optimizer.param_groups:
                group["lr"] = rate * min(progress / WARM_UP, math.cos(7 / 16 * math.pi * progress))
            one, other = next(batches)
            algorithm.out_dict, algorithm.log_dict = algorithm.train_step(**algorithm.process_batch(**one, **other))
            algorithm.call_hook("after_train_step", "ParamUpdateHook")
            seconds += time.monotonic() - started
        with torch.no_grad():
            logits = torch.cat([algorithm.model.eval()(batch)["logits"] for batch in images.split(64)])
        points.append((round(seconds / 60, 2), 100 * float((logits.argmax(1).numpy() == truth).mean())))
    return points


def _statistics() -> tuple[tuple[float, ...], tuple[float, ...]]:
    described: Any = timm.get_pretrained_cfg(COMPANION)
    return described.mean, described.std

"""FixMatch as it is usually written: fp32, NCHW, one joint pass, per-image PIL. The baseline of the benchmarks."""

import copy
import math
import os
from collections.abc import Callable, Iterator

import pil_recipe
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision.transforms.functional import to_pil_image

import ssl_toolbox


def loader_workers(device: torch.device) -> int:
    """On a CPU the training step already uses every core."""
    return 0 if device.type == "cpu" else min(8, os.cpu_count() or 1)


class Views(Dataset):
    def __init__(self, samples: ssl_toolbox.Samples, *views: Callable) -> None:
        self.samples, self.views = samples, views

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, position: int) -> list[torch.Tensor]:
        image = to_pil_image(self.samples.item(position))
        return [*(view(image) for view in self.views), self.samples.labels[position]]


class PlainRecipe:
    """The paper's settings, for the data and the model that `cfg` names."""

    def __init__(self, cfg: dict, device: torch.device) -> None:
        torch.manual_seed(cfg["seed"])
        self.device, self.splits = device, ssl_toolbox.build_dataset(cfg["data"], seed=cfg["seed"]).splits
        self.model = ssl_toolbox.build_model(cfg["model"], num_classes=10)
        self.model.to(device, memory_format=torch.contiguous_format)
        self.average = copy.deepcopy(self.model).requires_grad_(False)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.03, momentum=0.9, weight_decay=5e-4, nesterov=True)
        self.labeled = self._batches(Views(self.splits["labeled"], pil_recipe.weak), 64)
        self.unlabeled = self._batches(Views(self.splits["unlabeled"], pil_recipe.weak, pil_recipe.strong), 448)

    def step(self, progress: float = 0.0) -> None:
        self.optimizer.param_groups[0]["lr"] = 0.03 * math.cos(7 / 16 * math.pi * progress)
        (images, labels), (weak, strong, _) = next(self.labeled), next(self.unlabeled)
        logits = self.model.train()(torch.cat([images, weak, strong]).to(self.device)).logits
        logits_x, logits_weak, logits_strong = logits.split([64, 448, 448])
        confidence, pseudo_labels = logits_weak.detach().softmax(1).max(1)
        loss_u = (F.cross_entropy(logits_strong, pseudo_labels, reduction="none") * (confidence >= 0.95)).mean()
        (F.cross_entropy(logits_x, labels.to(self.device)) + loss_u).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        # The paper's 0.999 would leave a short run's average near its initial weights.
        for averaged, weight in zip(self.average.parameters(), self.model.parameters(), strict=True):
            averaged.lerp_(weight.detach(), 0.01)
        for averaged, statistic in zip(self.average.buffers(), self.model.buffers(), strict=True):
            averaged.copy_(statistic)

    @torch.no_grad()
    def accuracy(self) -> float:
        """Of the average, on the test set."""
        test = Views(self.splits["test"], pil_recipe.normalize)
        predictions = [
            self.average.eval()(images.to(self.device)).logits.argmax(1) for images, _ in DataLoader(test, 250)
        ]
        return 100 * float((torch.cat(predictions).cpu() == test.samples.labels).float().mean())

    def _batches(self, views: Views, size: int) -> Iterator[list[torch.Tensor]]:
        endless = RandomSampler(views, num_samples=2**40)
        return iter(DataLoader(views, size, sampler=endless, num_workers=loader_workers(self.device)))

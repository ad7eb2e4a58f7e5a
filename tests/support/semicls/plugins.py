"""A model and a trainer in SemiCLS's style that use all of its contract."""

from collections import deque

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ssl_toolbox import MODELS
from ssl_toolbox.compat import SoftSupConLoss, Trainer, builder, register_trainer


@MODELS.register_module()
class ViewNet(nn.Module):
    def __init__(self, num_classes, proj=True, spare=True):
        super().__init__()
        self.conv1, self.bn, self.conv2 = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3)
        self.fc, self.fc1, self.spare = nn.Linear(64, num_classes), nn.Linear(64, 6), nn.Linear(2, 2)
        self.spare.requires_grad_(spare)
        self.proj = proj

    def forward(self, images):
        features = self.conv2(self.bn(self.conv1(images)).relu()).view(-1, 64)
        return (self.fc(features), F.normalize(self.fc1(features))) if self.proj else self.fc(features)


@register_trainer()
class Everything(Trainer):
    """Two backward calls, a clipped gradient, and state of every kind."""

    def __init__(self, cfg, device, all_cfg, **kwargs):
        super().__init__(cfg)
        self.device, self.classes = device, all_cfg.data.num_classes
        self.loss_x, self.contrast = builder.build(cfg.loss_x), SoftSupConLoss(temperature=0.1)
        self.use_scaler, self.lambda_u, self.recent = cfg.get("use_scaler", True), cfg.lambda_u, deque(maxlen=3)

    def compute_loss(self, data_x, data_u, model, optimizer, epoch, iter, ema_model, task_specific_info, SCALER):
        scaler = SCALER if self.use_scaler else None
        ([images], labels), ((weak, strong), hidden) = data_x, data_u
        assert images.view(len(images), -1).is_cpu
        assert labels.dtype == hidden.dtype == torch.int64
        optimizer.zero_grad()
        loss_x = self.loss_x(model(images.to(self.device))[0], labels.to(self.device))
        (scaler.scale(loss_x) if scaler else loss_x).backward()

        guesses = ema_model(weak.to(self.device))[0].softmax(1)
        self.recent.append(guesses.mean(0))
        info = task_specific_info
        info["prior"] = 0.5 * info.get("prior", 1.0) + 0.5 * torch.stack(list(self.recent)).mean(0)
        confidence, guess = F.normalize(guesses / info["prior"], p=1).max(1)
        info["counts"] = info.get("counts", 0) + np.bincount(guess.cpu().numpy(), minlength=self.classes)
        info.setdefault("calls", []).append((epoch, iter, SCALER is not None, ema_model.decay))
        logits, embeddings = model(torch.cat([weak, strong]).to(self.device))
        contrast = self.contrast(torch.stack(embeddings.chunk(2), 1), confidence, guess)
        loss_u = self.lambda_u * (F.cross_entropy(logits.chunk(2)[1], guess) + contrast)
        loss_u = loss_u + 1e-2 * model.module.fc.weight.square().sum()
        (scaler.scale(loss_u) if scaler else loss_u).backward()

        if scaler:
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 3.0)
        accuracy = self.get_pseudo_acc(guess, hidden.to(self.device))
        rate = optimizer.param_groups[0]["lr"]
        return {"loss": loss_x + loss_u, "pseudo_acc": accuracy, "rate": rate, "guesses": guess.cpu().numpy()}


@register_trainer("Misbehaving")
class Faulty(Trainer):
    def __init__(self, cfg, **kwargs):
        super().__init__(cfg)
        self.fault = cfg.fault

    def compute_loss(self, data_x, model, optimizer, task_specific_info, **kwargs):
        loss = F.cross_entropy(model(data_x[0][0])[0], data_x[1])
        if self.fault == "second order":
            torch.autograd.grad(loss, model.fc.weight, create_graph=True)
        if self.fault != "no backward":
            loss.backward()
        if self.fault == "steps":
            optimizer.step()
        if self.fault == "keeps a module":
            task_specific_info["teacher"] = nn.Identity()
        if self.fault == "zero rate":
            for group in optimizer.param_groups:
                group["lr"] = 0.0
        return {"loss": loss} if self.fault == "no backward" else {}


class Tally:
    count = 0


@register_trainer()
class Lazy(Trainer):
    """Sets itself up on its first step."""

    def __init__(self, cfg, device, **kwargs):
        super().__init__(cfg)
        self.device, self.ready, self.loss_x = device, False, builder.build(dict(type="cross_entropy"))
        self.contrast = SoftSupConLoss()
        if cfg.keeps == "helper":
            self.tally = Tally()

    def compute_loss(self, data_x, model, task_specific_info, **kwargs):
        if not self.ready:
            self.ready, self.info = True, task_specific_info
            self.steps = task_specific_info.setdefault("steps", torch.zeros(()))
            if self.cfg.keeps == "added":
                self.criterion = nn.CrossEntropyLoss()
            if self.cfg.keeps == "replaced":
                self.loss_x = nn.CrossEntropyLoss(label_smoothing=0.5)
        self.steps += 1
        assert self.info is task_specific_info
        criterion = self.criterion if self.cfg.keeps == "added" else self.loss_x
        loss = criterion(model(data_x[0][0])[0], data_x[1]) / float(task_specific_info["steps"])
        loss.backward()
        return {"loss": loss}

"""A small model, and short ways to step an optimizer or a schedule."""

import io

import torch
from torch import nn

from ssl_toolbox.models import build_model
from ssl_toolbox.optim import build_optimizer, build_scheduler

SGD = {"type": "SGD", "lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}


def cnn(layout=torch.channels_last):
    torch.manual_seed(0)
    return build_model({"type": "small_cnn", "widths": [4, 6]}, num_classes=3).to(memory_format=layout)


def train(model, optimizer, steps, scaler=None, loss_factor=1.0):
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    for step in steps:
        images = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(step))
        scaler.scale(model(images).logits.square().mean() * loss_factor).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def grouped_names(model, optimizer):
    names = {parameter: name for name, parameter in model.named_parameters()}
    return {names[p]: (group["lr"], group["weight_decay"]) for group in optimizer.param_groups for p in group["params"]}


def scheduled(cfg, total_steps, lr=1.0):
    optimizer = build_optimizer({"type": "SGD", "lr": lr}, nn.Linear(1, 1))
    return optimizer, build_scheduler(cfg, optimizer, total_steps)


def rates(optimizer, scheduler, count):
    used = []
    for _ in range(count):
        used.append(optimizer.param_groups[0]["lr"])
        scheduler.step()
    return used

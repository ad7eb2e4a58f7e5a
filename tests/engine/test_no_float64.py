"""Apple's GPUs have no float64. A CPU can check that none is asked for, by tracking what would lie on the device."""

import sys
import weakref

import pytest
import torch
from PIL import Image
from support.harness import tiny
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import ssl_toolbox
from ssl_toolbox import TERMS, TRAINERS, Term
from ssl_toolbox.engine.hardware.device import select_device
from ssl_toolbox.testing import contract_config

OURS = sorted(name for name, trainer in TRAINERS.entries().items() if trainer.__module__.startswith("ssl_toolbox."))
DEVICE = torch.device("cpu", 0)  # its index tells it from the host


def is_dense(value):
    return isinstance(value, Tensor) and value.layout == torch.strided


class WithoutFloat64(TorchFunctionMode):
    """What is sent to `DEVICE`, and whatever is computed from that, stays there until it is fetched."""

    def __init__(self):
        super().__init__()
        self.storages, self.used = weakref.WeakSet(), False

    def holds(self, value):
        return is_dense(value) and value.untyped_storage() in self.storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if function == Tensor.device.__get__ and self.holds(args[0]):
            return DEVICE
        result, inputs = function(*args, **kwargs), tree_leaves((args, kwargs))
        named = [torch.device(one) for one in inputs if isinstance(one, torch.device | str) and "cpu" in str(one)]
        is_held = any(map(self.holds, inputs))
        if name == "cpu" or named:
            arrives = DEVICE in named
        else:
            arrives = self.holds(inputs[1]) if name == "to" and isinstance(inputs[-1], Tensor) else is_held
        if name in ("to", "cpu", "as_tensor") and isinstance(args[0], Tensor) and arrives != self.holds(args[0]):
            result = result.clone()  # a real move would copy
        given = [one.untyped_storage() for one in inputs if is_dense(one)]
        for tensor in tree_leaves(result):
            if not is_dense(tensor) or any(tensor.untyped_storage() is storage for storage in given):
                continue
            if tensor.dtype == torch.float64 and (arrives or is_held):
                raise TypeError(f"{name} asks the device for float64")
            if arrives:
                self.storages.add(tensor.untyped_storage())
                self.used = True
        return result


@pytest.fixture
def on_device(monkeypatch):
    for name, module in list(sys.modules.items()):
        is_caller = name.startswith("ssl_toolbox.") and name != select_device.__module__
        if is_caller and vars(module).get("select_device") is select_device:
            monkeypatch.setattr(module, "select_device", lambda *_: DEVICE)
    with WithoutFloat64() as mode:
        yield mode
    assert mode.used


@pytest.mark.parametrize(
    "action",
    [
        lambda values: (values + 1).double(),
        lambda values: values[1:].sum(dtype=torch.float64),
        lambda values: values.to("cpu", torch.float64),
        lambda values: torch.zeros(2, dtype=torch.float64, device=values.device),
        lambda values: torch.from_numpy(values.cpu().double().numpy()).to(DEVICE),
    ],
)
def test_float64_is_found_on_the_device_and_allowed_on_the_host(action, on_device):
    values = torch.ones(3).to(DEVICE)
    assert values.cpu().double().to(values).sum() == 3
    with pytest.raises(TypeError, match="float64"):
        action(values)


@pytest.mark.parametrize("name", [name for name in OURS if name != "KD"])
def test_a_trainer_asks_for_none(name, on_device, tmp_path):
    trainer = dict(type=name, warmup_steps=1) if name == "DivideMix" else name
    ssl_toolbox.train(contract_config(trainer, "train total_steps 2"), tmp_path)


class LogsAHistogram(Term):
    name = "histogram"

    def forward(self, scores, step):
        step.logged["losses"] = scores.losses
        return scores.losses.sum() * 0


def test_histograms_averages_distillation_and_prediction_ask_for_none(on_device, tmp_path, monkeypatch):
    monkeypatch.setitem(TERMS.module_dict, "LogsAHistogram", LogsAHistogram)
    settings = dict(total_steps=2, init_head_from_means=True, trainer=dict(type="FixMatch", terms=["LogsAHistogram"]))
    cfg = tiny(train=settings, swa=dict(start=1, interval=1, bn_batches=2), log=dict(tensorboard=True))
    teacher = ssl_toolbox.train(cfg, tmp_path / "teacher").checkpoint
    assert b"train/losses" in next(teacher.parent.glob("events.*")).read_bytes()
    ssl_toolbox.train(tiny(train=dict(total_steps=2, trainer=dict(type="KD", teacher=str(teacher)))), tmp_path / "kd")
    ssl_toolbox.evaluate(teacher)
    Image.new("L", (8, 8)).save(tmp_path / "digit.png")
    assert len(ssl_toolbox.predict(teacher, tmp_path / "digit.png").rows) == 1


def test_several_labels_an_image_ask_for_none(on_device, tmp_path):
    ssl_toolbox.train("digits/multi_label", tmp_path, overrides="train total_steps 2")

"""The model, EMA and optimizer as a SemiCLS trainer sees them."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.engine.hardware.precision import Precision
from ssl_toolbox.models import Network
from ssl_toolbox.models.plain import share_contents


class Model(nn.Module):
    """Answers with logits or (logits, projection), and has the network's parameters under their own names.

    Reduced precision and loss scaling begin and end inside a call. Outside it every value and gradient is in fp32
    and unscaled, whether or not the trainer uses its SCALER.
    """

    _network: Network
    _precision: Precision

    def __init__(self, network: Network, precision: Precision) -> None:
        super().__init__()
        share_contents(self, network)
        vars(self).update(_network=network, _precision=precision)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self._network.train(mode)
        return self

    def forward(self, inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        scaler, scale = self._precision.scaler, None
        if scaler.is_enabled() and torch.is_grad_enabled():
            scale = scaler.scale(torch.ones((), device=inputs.device))
        with self._precision.autocast():
            if scale is None:
                output = self._network(inputs)
            else:
                weights = {name: _ScaleGradient.apply(weight, 1 / scale) for name, weight in self.named_parameters()}
                output = functional_call(self._network, weights, (_ScaleGradient.apply(inputs, 1 / scale),))
        answers = [output.logits] if output.projection is None else [output.logits, output.projection]
        answers = answers if scale is None else [_ScaleGradient.apply(answer, scale) for answer in answers]
        return answers[0] if len(answers) == 1 else tuple(answers)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
        # Under DDP, SemiCLS's trainers reach the model's own attributes through `module`.
        return self if name == "module" else getattr(getattr(self._network, "wrapped", self._network), name)


class Ema:
    def __init__(self, ema: Model, decay: float) -> None:
        self.ema, self.decay = ema, decay

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Any:
        return self.ema(inputs)


class Optimizer:
    """The run's settings for each group, over the parameters that the trainer differentiates."""

    def __init__(self, optimizer: torch.optim.Optimizer, stand_in: Callable[[Tensor], Tensor]) -> None:
        self.defaults = optimizer.defaults
        self.param_groups = [
            group | {"params": list(map(stand_in, group["params"]))} for group in optimizer.param_groups
        ]
        self._optimizer = optimizer

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weight in (weight for group in self.param_groups for weight in group["params"]):
            weight.grad = None if set_to_none or weight.grad is None else torch.zeros_like(weight)

    def step(self, *_: Any, **__: Any) -> None:
        raise ConfigError("the loop steps the optimizer. Remove the trainer's own step.", "train.trainer")

    def pass_settings_on(self) -> None:
        """A rate or decay that the trainer has set applies to the coming update."""
        for own, real in zip(self.param_groups, self._optimizer.param_groups, strict=True):
            real.update({key: value for key, value in own.items() if key != "params"})


class _ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, factor: Tensor) -> Tensor:
        ctx.factor = factor
        return values.clone()  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():  # the second derivative would be unscaled twice
            raise ConfigError("a SemiCLS trainer cannot use create_graph=True in fp16. Use bf16 or fp32.", "amp.dtype")
        return gradient * ctx.factor, None

"""Where a model looks: what each place adds to the predicted class, for transformers and convolutional networks.

As in HiResCAM (Draelos and Carin, 2020, arXiv 2011.08891), activations are weighed by their own gradients. They are
taken from their mean over the image, and summed over the blocks, since the last alone is coarse. A transformer's early
half is left out, as its gradients are mostly noise.
"""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.transforms.base import to_pil
from ssl_toolbox.deploy.trained_model import Predictor
from ssl_toolbox.models.encoders.interface import Encoder, blocks_within

_LEAST_SIDE, _LONGEST_SIDE, _OPACITY, _BLUR = 224, 1024, 0.55, 1 / 20


def heat_map(predictor: Predictor, image: Image.Image) -> Image.Image:
    """The part of the image that the model sees, with its `evidence` laid over it."""
    from matplotlib import colormaps

    inputs = predictor.preprocessing([image], predictor.device)
    if predictor.preprocessing.size or "Crop" in repr(predictor.preprocessing.specs):
        image = to_pil(((inputs[0] - inputs.min()) / (inputs.max() - inputs.min() + 1e-6) * 255).byte().cpu())
    scale = min(max(1, _LEAST_SIDE / max(image.size)), _LONGEST_SIDE / max(image.size))
    image = image.convert("L").convert("RGB").resize([max(1, round(side * scale)) for side in image.size])
    heat = Image.fromarray(evidence(predictor, inputs).numpy()).resize(image.size, Image.Resampling.BILINEAR)
    return Image.blend(image, Image.fromarray(colormaps["inferno"](np.asarray(heat), bytes=True)[..., :3]), _OPACITY)


@torch.inference_mode(False)
@torch.enable_grad()
def evidence(predictor: Predictor, inputs: Tensor) -> Tensor:
    """From 0 to 1, for each pixel of a batch of one."""
    trunks, outputs = _trunks(predictor.network), dict[nn.Module, Tensor]()

    def keep(block: nn.Module, _inputs: Any, output: Any) -> Any:
        first = output[0] if isinstance(output, tuple | list) else output
        if isinstance(first, Tensor) and first.requires_grad and first.ndim in (3, 4) and len(first) == 1:
            outputs.setdefault(block, first)  # any later call is for a turned view
        return output.clone() if isinstance(output, Tensor) else None  # the next layer may work in place

    with ExitStack() as hooks, predictor.kernels():
        for block in (block for blocks in trunks for block in blocks):
            hooks.enter_context(block.register_forward_hook(keep))
        chosen = predictor.run(inputs).logits[0]
        logits = predictor.network(inputs.clone().requires_grad_()).logits[0]
    if not outputs or not logits.requires_grad:
        raise DataError("this model has no maps of the image, so it has no heat map.")
    best = torch.arange(len(chosen)) == chosen.argmax()
    score = logits[best | (chosen > 0)].sum() if predictor.multi_label else logits[best].sum() - logits[~best].mean()
    gradients = dict(zip(outputs, torch.autograd.grad(score, [*outputs.values()], materialize_grads=True), strict=True))
    total = torch.zeros(inputs.shape[2:])
    for blocks in trunks:
        used = [block for block in blocks if block in outputs and gradients[block].any()]
        for block in used[len(used) // 2 if used and outputs[used[-1]].ndim == 3 else 0 :]:
            values, slopes = (_as_map(each.detach().cpu(), total.shape) for each in (outputs[block], gradients[block]))
            added = ((values - values.mean((2, 3), keepdim=True)) * slopes).sum(1, keepdim=True)
            total += F.interpolate(added, total.shape, mode="bilinear")[0, 0] * added.numel()  # for each pixel
    total = torch.from_numpy(gaussian_filter(total.numpy(), _BLUR * min(total.shape)))
    return total.clamp_min(0) / total.max().clamp_min(1e-12)


def _trunks(network: nn.Module) -> list[list[nn.Module]]:
    """The blocks of each backbone."""
    pretrained = [each.blocks for each in network.modules() if isinstance(each, Encoder) and each.blocks]
    return pretrained or [list(blocks_within(network)) or [e for e in network.modules() if isinstance(e, nn.Conv2d)]]


def _as_map(values: Tensor, size: torch.Size) -> Tensor:
    """Channels first, from a row of tokens that ends in the patches, or from a map in either layout."""
    if values.ndim == 3:
        side = math.isqrt(values.shape[1])
        return values[:, -(side**2) :].mT.unflatten(2, (side, side))
    misfits = [abs(values.shape[axis] / values.shape[axis + 1] - size[0] / size[1]) for axis in (1, 2)]
    return values.permute(0, 3, 1, 2) if misfits[0] < misfits[1] else values

"""Whether whole runs agree with USB's (`semilearn` 0.3.2): 200 steps of a small network on the digits, in float64.

    make build/usb && PYTHONPATH=build/usb python benchmarks/usb_parity.py [METHOD...]

Our loop trains as usual. USB's algorithm starts from a copy of the network and gets the same views, and then uses its
own losses, thresholds, optimizer, schedule and EMA. No weight is copied between the two after the start.
usb_adjustments.py holds each place where USB is made to depart from its own code.
"""

import contextlib
import copy
import io
import sys
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from usb_adjustments import ADJUSTMENTS
from usb_recipe import SETTINGS, import_usb

import ssl_toolbox
from ssl_toolbox.engine.experiment import Experiment
from ssl_toolbox.engine.learner import Learner

STEPS, CPU = 200, torch.device("cpu")
# Our keys, and USB's. At the usual momentum of 0.999, the running statistics would hardly move in so short a run.
# A term's name stands for FixMatch with that term.
METHODS: dict[str, tuple[dict, dict]] = {
    "FixMatch": (dict(threshold=0.8), dict(p_cutoff=0.8)),
    "FlexMatch": (dict(threshold=0.8), dict(p_cutoff=0.8, thresh_warmup=True)),
    "FreeMatch": (
        dict(momentum=0.9, fairness_weight=0.01),
        dict(ema_p=0.9, ent_loss_ratio=0.01, use_quantile=False, clip_thresh=False),
    ),
    "SoftMatch": (dict(momentum=0.9), dict(ema_p=0.9, n_sigma=2, dist_align=True, dist_uniform=True, per_class=False)),
    "AdaMatch": (dict(momentum=0.9, threshold=0.95), dict(ema_p=0.9, p_cutoff=0.95)),
    "DeFixMatch": (dict(threshold=0.8), dict(p_cutoff=0.8, ulb_loss_ratio=0.5)),
    "Dash": (dict(warmup_steps=20, interval=10), dict(T=0.5, gamma=1.27, C=1.0001, rho_min=0.05)),
    "ReMixMatch": (
        dict(momentum=0.999, ramp=0.4),
        dict(T=0.5, mixup_alpha=0.75, mixup_manifold=False, unsup_warm_up=0.4, ulb_loss_ratio=1.5),
    ),
    "DebiasPL": (dict(momentum=0.99), dict(debiaspl_tau=0.4, debiaspl_ema_p=0.99)),
    "DARP": (dict(start=0.2, interval=1), dict(darp_warmup_epochs=39, darp_num_refine_iter=1)),
    "CoSSL": (dict(start=1.0), dict(cossl_max_lam=0.6)),
}
TERMS = ("DebiasPL", "DARP", "CoSSL")
RUNS = {
    "ReMixMatch": "data mu 1|model dict(type=mlp, hidden=[64], batch_norm=False)",
    # The pool is whole batches, so that none holds a sample twice: USB then keeps the last, and we keep the mean.
    **dict.fromkeys(
        TERMS,
        "data num_labeled None|data long_tail dict(labeled=20, unlabeled=100, ratio=10)|data mu 1|data batch_size 31",
    ),
}


class AsUsbExpects(nn.Module):
    def __init__(self, network: ssl_toolbox.Network) -> None:
        super().__init__()
        self.network, self.num_features = copy.deepcopy(network), network.head.in_features

    classifier = property(lambda self: self.network.head)

    def forward(self, images: Tensor, only_feat: bool = False, only_fc: bool = False) -> Any:
        if only_fc:
            return self.classifier(images)
        output = self.network(images)
        return output.features if only_feat else {"logits": output.logits, "feat": output.features}


def our_learner(name: str, seed: int) -> Learner:
    overrides = f"seed {seed}|model widths [8, 16]|ema warmup False|optimizer fused False|{RUNS.get(name, '')}"
    cfg, trainer = ssl_toolbox.load_config("quickstart", overrides), dict(type=name, **METHODS[name][0])
    trainer = dict(type="FixMatch", threshold=0.8, terms=[trainer]) if name in TERMS else trainer
    cfg["train"].update(total_steps=STEPS, trainer=trainer)
    return Learner(Experiment(cfg, CPU))


def usb_algorithm(name: str, experiment: Experiment) -> Any:
    semilearn = import_usb(CPU)
    from semilearn.core import AlgorithmBase
    from semilearn.core.utils import ALGORITHMS, IMB_ALGORITHMS

    base, splits = "fixmatch" if name in TERMS else name.lower(), experiment.data.splits

    class WithoutData(*[IMB_ALGORITHMS[name.lower()]] if name in TERMS else [], ALGORITHMS[base]):
        set_data_loader = lambda _: {}  # noqa: E731
        set_optimizer = AlgorithmBase.set_optimizer  # for long tails, USB has no schedule and decays every weight

        def set_dataset(self) -> dict[str, Any]:
            return {"train_lb": SimpleNamespace(targets=splits["labeled"].labels), "train_ulb": splits["unlabeled"]}

    optimizer = experiment.cfg["optimizer"]
    keys = dict(algorithm=base, num_train_iter=STEPS, ema_m=experiment.settings.ema.decay, hard_label=True, gpu="cpu")
    keys |= dict(lr=optimizer["lr"], weight_decay=optimizer["weight_decay"], ulb_dest_len=len(splits["unlabeled"]))
    keys |= dict(imb_algorithm=name.lower(), p_cutoff=0.8) if name in TERMS else {}
    with contextlib.redirect_stdout(io.StringIO()):
        settings = semilearn.get_config(SETTINGS | keys | METHODS[name][1])
        return WithoutData(settings, net_builder=lambda **_: AsUsbExpects(experiment.model))


def usb_update(algorithm: Any, data_x: ssl_toolbox.Batch, data_u: ssl_toolbox.Batch, more: dict) -> tuple[float, float]:
    """The share of the pseudo-labels that count, and the loss."""
    batch = dict(x_lb=data_x.views[0], x_lb_s=data_x.views[-1], y_lb=data_x.labels, idx_ulb=data_u.indices)
    batch |= dict(x_ulb_w=data_u.views[0], x_ulb_s=data_u.views[1]) | more
    algorithm.out_dict, figures = algorithm.train_step(**algorithm.process_batch(**batch))
    loss = algorithm.out_dict["loss"].item()
    for hook in ("ParamUpdateHook", "EMAHook"):
        algorithm.call_hook("after_train_step", hook)
    algorithm.it += 1
    return figures.get("train/util_ratio", 1.0), loss


def largest_difference(ours: Iterable[Tensor], theirs: Iterable[Tensor]) -> float:
    """Of the network itself. USB lists any further head after it."""
    return max((one - other).abs().max().item() for one, other in zip(ours, theirs, strict=False))


def compare(name: str, seed: int) -> list[float]:
    """The mean mask; and the largest difference at any step in the loss, the weights and their average."""
    learner, seen, rows = our_learner(name, seed), {}, []
    algorithm = usb_algorithm(name, learner.experiment)
    learner.objective.register_forward_hook(lambda _, given, loss: seen.update(batches=given[:2], loss=loss.item()))
    with contextlib.ExitStack() as patches:
        before_step = ADJUSTMENTS.get(name, lambda *_: None)(algorithm, learner.experiment.trainer, patches)
        algorithm.call_hook("before_run", "EMAHook")
        for index in range(STEPS):
            learner.update()
            with contextlib.ExitStack() as during_step:
                more = before_step and before_step(index, seen["batches"][1], during_step)
                mask, loss = usb_update(algorithm, *seen["batches"], more or {})
            weights = largest_difference(learner.experiment.model.parameters(), algorithm.model.parameters())
            averages = largest_difference(learner.ema.module.model.parameters(), algorithm.ema_model.parameters())
            rows.append([mask, abs(seen["loss"] - loss), weights, averages])
    table = torch.tensor(rows)
    return [table[:, 0].mean().item(), *table[:, 1:].amax(0).tolist()]


def main() -> None:
    torch.set_default_dtype(torch.float64)
    torch.Tensor.float = torch.Tensor.double  # the package asks for fp32 wherever autocast must not apply
    print("| Method | Mean mask | Loss | Weights | EMA |\n" + "|---" * 5 + "|")
    for name in sys.argv[1:] or METHODS:
        seeds = torch.tensor([compare(name, seed) for seed in (1, 2, 3)])
        differences = " | ".join(f"{each:.0e}" for each in seeds[:, 1:].amax(0))
        print(f"| {name} | {seeds[:, 0].mean():.2f} | {differences} |", flush=True)


if __name__ == "__main__":
    main()

"""Co-teaching and its variants."""

from dataclasses import replace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Scores
from ssl_toolbox.core.bounds import BelowOne, NonNegative, NonNegativeInt, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.divergence import softened_kl
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.parts.contract import Step
from ssl_toolbox.trainers.parts.peers import TwoNetworks
from ssl_toolbox.trainers.parts.small_loss import KeepRate, smallest


@TRAINERS.register_module()
class CoTeaching(TwoNetworks):
    """Each of two networks learns from the samples that the other finds easiest (Han et al., 2018).

    Args:
        noise_rate: the share of wrong labels; "auto" estimates it during the run.
        schedule, ramp_steps: see `KeepRate`.
        candidates: which samples to choose among; "disagree" is Co-teaching+ (Yu et al., 2019).
        plain_steps: for this many steps at the start, every sample is a candidate.
        accumulate: update only once a whole batch has been selected, by adding up the "gradients" of each pass,
            or by a "replay" of samples that were selected without gradients.
        mutual_weight: the weight of KL(peer ‖ own) over the candidates.
    """

    def __init__(
        self,
        noise_rate: BelowOne | Literal["auto"] = "auto",
        schedule: Literal["plateau", "growing"] = "plateau",
        ramp_steps: PositiveInt | None = None,
        candidates: Literal["all", "disagree", "disagree_or_wrong"] = "all",
        plain_steps: NonNegativeInt = 0,
        accumulate: Literal["gradients", "replay"] | None = None,
        mutual_weight: NonNegative = 0.0,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if accumulate == "replay" and mutual_weight:
            raise ConfigError("needs both networks on one batch, which 'replay' does not give.", "mutual_weight")
        if plain_steps and candidates == "all":
            raise ConfigError("changes nothing while every sample is a candidate. Set 'candidates'.", "plain_steps")
        if (self.sampler.get("type") if isinstance(self.sampler, dict) else self.sampler) == "imp":
            raise ConfigError(
                "'imp' fills batches with the wrong labels that co-teaching avoids. Use 'dop'.", "sampler"
            )
        self.keep_rate = KeepRate(noise_rate, schedule, ramp_steps)
        self.candidates, self.plain_steps = candidates, plain_steps
        self.accumulate, self.mutual_weight = accumulate, mutual_weight
        self._waiting: list[tuple[Batch, Batch]] = []  # empty after each update, so there is nothing to checkpoint

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        if self.accumulate == "replay":
            return self.replay(data_x, model, step)
        first, second, candidates = self.exchange(data_x, model, step)
        loss1, loss2 = (self.add_terms(self.reduce(scores, step), scores, step) for scores in (first, second))
        logged = {"filled": first.keep.float().mean()} if self.accumulate else {}
        if self.mutual_weight:
            logits1, logits2 = first.output.logits, second.output.logits
            share = candidates / candidates.sum().clamp(min=1)
            kl1, kl2 = (softened_kl(logits1, logits2) * share).sum(), (softened_kl(logits2, logits1) * share).sum()
            loss1, loss2 = loss1 + self.mutual_weight * kl1, loss2 + self.mutual_weight * kl2
            logged |= {"kl1": kl1, "kl2": kl2}
        return {"loss": loss1 + loss2, "loss1": loss1, "loss2": loss2, **logged}

    def exchange(self, batch: Batch, model: Network, step: Step) -> tuple[Scores, Scores, Tensor]:
        """Each network's scores, keeping what the other one selected, and the candidates they chose among."""
        outputs = self.forward_both(model, batch)
        first, second = (self.score(output, batch) for output in outputs)
        guess1, guess2 = (output.logits.argmax(1) for output in outputs)
        candidates = guess1 != guess2
        if self.candidates == "disagree_or_wrong":
            candidates |= guess1 != batch.labels
        available = self.keep_rate.available(batch, step)
        whole_batch = ~(candidates & available).any() | (self.candidates == "all" or step.index < self.plain_steps)
        candidates = (candidates | whole_batch) & available
        keep_rate = self.keep_rate(outputs, batch, step)
        # By plain cross-entropy: a class weight in the criterion would make that class look wrong.
        plain = [F.cross_entropy(output.logits, batch.labels, reduction="none") for output in outputs]
        by_first, by_second = (smallest(losses, candidates, keep_rate) for losses in plain)
        step.observe(batch, batch.labels, by_second, name="kept")
        return replace(first, keep=by_second), replace(second, keep=by_first), candidates

    def replay(self, batch: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        with torch.no_grad():
            first, second, _ = self.exchange(batch, model, step)
        step.feedback(self.score(model.answer(first.output.features.detach(), batch.labels), batch, first.keep))
        self._waiting.append((batch[first.keep], batch[second.keep]))
        waiting = batch.labels.new_tensor(sum(len(for_first) for for_first, _ in self._waiting))
        if step.gather(waiting).min() < len(batch):
            loss = (first.losses * first.keep + second.losses * second.keep).sum() / first.keep.sum().clamp(min=1)
            return {"loss": loss, "filled": loss.new_zeros(())}
        batch1, batch2 = (Batch.concatenate(parts)[: len(batch)] for parts in zip(*self._waiting, strict=True))
        self._waiting.clear()
        if self.share_trunk:
            outputs = self.forward_both(model, batch1)[0], self.forward_both(model, batch2)[1]
        else:
            outputs = model(batch1.views[0], batch1.labels), self.peer(batch2.views[0], batch2.labels)
        loss1, loss2 = self.supervised_loss(outputs[0], batch1, step), self.supervised_loss(outputs[1], batch2, step)
        return {"loss": loss1 + loss2, "loss1": loss1, "loss2": loss2, "filled": loss1.new_ones(())}

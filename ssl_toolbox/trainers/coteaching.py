"""Co-teaching and its variants."""

from dataclasses import replace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Scores
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, NonNegativeInt, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.divergence import softened_kl
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.parts.backlog import Backlog
from ssl_toolbox.trainers.parts.candidates import CandidateRule, choose_candidates
from ssl_toolbox.trainers.parts.contract import Step
from ssl_toolbox.trainers.parts.peers import TwoNetworks
from ssl_toolbox.trainers.parts.small_loss import KeepRate, smallest


@TRAINERS.register_module()
class CoTeaching(TwoNetworks):
    """Each of two networks learns from the samples that the other finds easiest (Han et al., 2018).

    Args:
        noise_rate: the share of wrong labels; "auto" estimates it during the run.
        schedule, ramp_steps: see `KeepRate`.
        candidates: which samples to choose among; "disagree" is Co-teaching+ (Yu et al., 2019), and
            "disagree_or_wrong" adds those that both networks get wrong.
        plain_steps: for this many steps at the start, every sample is a candidate.
        accumulate: update only once a whole batch has been selected, by adding up the "gradients" of each pass,
            or by a "replay" of samples that were selected without gradients, which drops any beyond a whole batch.
        mutual_weight: the weight of KL(peer ‖ own) over the candidates.
    """

    def __init__(
        self,
        noise_rate: BelowOne | Literal["auto"] = "auto",
        schedule: Literal["plateau", "growing"] = "plateau",
        ramp_steps: PositiveInt | None = None,
        candidates: CandidateRule = "all",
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
        self._backlog = Backlog()

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        if self.accumulate == "replay":
            return self.replay(data_x, model, step)
        first, second, candidates = self.exchange(data_x, model, step)
        loss1, loss2 = (self.add_terms(self.reduce(scores, step), scores, step) for scores in (first, second))
        logged = {"filled": first.keep.float().mean()} if self.accumulate else {}
        if self.mutual_weight:
            kl1, kl2 = _divergences(first.output.logits, second.output.logits, candidates)
            loss1, loss2 = loss1 + self.mutual_weight * kl1, loss2 + self.mutual_weight * kl2
            logged |= {"kl1": kl1, "kl2": kl2}
        return {"loss": loss1 + loss2, "loss1": loss1, "loss2": loss2, **logged}

    def exchange(self, batch: Batch, model: Network, step: Step) -> tuple[Scores, Scores, Tensor]:
        """Each network's scores, keeping what the other one selected, and the candidates they chose among."""
        outputs = self.forward_both(model, batch)
        first, second = (self.score(output, batch) for output in outputs)
        rule = "all" if step.index < self.plain_steps else self.candidates
        candidates = choose_candidates(rule, outputs, batch.labels, self.keep_rate.available(batch, step))
        keep_rate = self.keep_rate(outputs, batch, step)
        # By plain cross-entropy: a class weight in the criterion would make that class look wrong.
        plain = [F.cross_entropy(output.logits, batch.labels, reduction="none") for output in outputs]
        by_first, by_second = (smallest(losses, candidates, keep_rate) for losses in plain)
        step.observe(batch, batch.labels, by_second, name="kept")
        return replace(first, keep=by_second), replace(second, keep=by_first), candidates

    def replay(self, batch: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        """Selects without gradients, and learns once each network has a whole batch of selected samples."""
        with torch.no_grad():
            first, second, _ = self.exchange(batch, model, step)
        step.feedback(self.score(model.answer(first.output.features.detach(), batch.labels), batch, first.keep))
        self._backlog.add(batch[first.keep], batch[second.keep])
        if not self._backlog.has_on_every_rank(len(batch), step):
            kept_losses = first.losses * first.keep + second.losses * second.keep
            loss = kept_losses.sum() / first.keep.sum().clamp(min=1)
            return {"loss": loss, "filled": loss.new_zeros(())}
        batch1, batch2 = self._backlog.take(len(batch))
        output1, output2 = self.forward_each(model, batch1, batch2)
        loss1, loss2 = self.supervised_loss(output1, batch1, step), self.supervised_loss(output2, batch2, step)
        return {"loss": loss1 + loss2, "loss1": loss1, "loss2": loss2, "filled": loss1.new_ones(())}


def _divergences(logits1: Tensor, logits2: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Each network's mean KL(peer ‖ own) over the candidates."""
    share = candidates / candidates.sum().clamp(min=1)
    return (softened_kl(logits1, logits2) * share).sum(), (softened_kl(logits2, logits1) * share).sum()

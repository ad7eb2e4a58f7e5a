"""Ordered, gradient-free passes over a split, shared out among the ranks."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.settings import EvaluationSettings
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.distributed.sharding import made_whole
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.files import atomic_write
from ssl_toolbox.core.registry import EVALUATORS
from ssl_toolbox.data.dataset import Data
from ssl_toolbox.data.loading import Loader, requests_for
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.engine.checks.held_out import are_the_same, refuse_seen_identities
from ssl_toolbox.engine.checks.label_form import check_made_for
from ssl_toolbox.evaluation import Evaluator
from ssl_toolbox.evaluation.sets import OWN, build_sets
from ssl_toolbox.models import Network

TWO_SETS = (
    "needs validation data and a separate test set, since figures on data that steered the run would be too high. "
    "Add the one that is missing, as data.val_size, data.val or data.test."
)


class EvalSet(NamedTuple):
    evaluator: Evaluator
    loader: Loader


class Evaluation:
    """Evaluates in fp32 and in the same batches for any number of ranks, so that a figure can be reproduced.

    Attributes:
        sets: for "val" and "test", where there is anything to score, the sets by name.
        main_metric: the figure that chooses the best checkpoint. With named sets it is the mean of their main metrics
            in a split, under the name that all of those share, or else "score".
    """

    def __init__(self, data: Data, settings: EvaluationSettings, device: torch.device) -> None:
        self.data, self.device = data, device
        self._loaders: dict[str, Loader] = {}
        in_known_classes = "MultiLabel" if data.multi_label else "Classification"
        usual = "Verification" if data.unseen_test_classes else in_known_classes
        self.evaluator: Evaluator = EVALUATORS.build(settings.evaluator or usual, "evaluation.evaluator")
        if self.evaluator.samples is not None:
            raise ConfigError("brings its own images, so name it in evaluation.val or .test.", "evaluation.evaluator")
        check_made_for(self.evaluator, data.multi_label, "evaluation.evaluator")
        found = {split: self._sets_of(split, getattr(settings, split)) for split in ("val", "test")}
        tested = [each.loader.samples for each in found["test"].values()]
        for name, each in list(found["val"].items()):
            if any(are_the_same(each.loader.samples, samples) for samples in tested):
                del found["val"][name]  # or it would choose the checkpoint that it then scores
        self.sets = {split: sets for split, sets in found.items() if sets}
        self.splits = list(self.sets)
        self._has_names = any(sets.keys() - {OWN} for sets in self.sets.values())
        if settings.evaluator and self._has_names and not any(OWN in sets for sets in self.sets.values()):
            problem = "is for the data set's own val and test, and it has none. Give the options to each named set."
            raise ConfigError(problem, "evaluation.evaluator")

        evaluators = [each.evaluator for sets in self.sets.values() for each in sets.values()] or [self.evaluator]
        self.main_metric, self.higher_is_better = evaluators[0].main_metric, evaluators[0].higher_is_better
        if any(each.higher_is_better != self.higher_is_better for each in evaluators):
            raise ConfigError("the sets' main metrics are averaged, so all must improve the same way.", "evaluation")
        if any(each.main_metric != self.main_metric for each in evaluators):
            self.main_metric = "score"

    def loader(self, split: str) -> Loader:
        if split not in self._loaders:
            self._loaders[split] = self.data.eval_loader(self.data.splits[split], split, self.device)
        return self._loaders[split]

    def evaluate(
        self, network: Network, split: str, plots_into: Path | Callable[[dict], None] | None = None
    ) -> dict[str, float]:
        """The figures of a split's sets. Their plots go into a folder as PNGs, or to a function, on the first rank."""
        show = partial(_save_plots, folder=plots_into) if isinstance(plots_into, Path) else plots_into
        unscored = self.data.unscored.get(split)
        figures, mains = dict[str, float]({"unscored": unscored} if unscored else {}), []
        if not self._has_names:
            return self._score(network, self.sets[split][OWN], show, "") | figures
        for name, eval_set in self.sets[split].items():
            own = self._score(network, eval_set, show, f"{name}_")
            figures |= {f"{name}/{figure}": value for figure, value in own.items()}
            mains.append(own[eval_set.evaluator.main_metric])
        return {self.main_metric: sum(mains) / len(mains), **figures}

    def caveat(self, split: str) -> str:
        """What a line of the split's figures must add, if its labels are known to be noisy."""
        rate = self.noise_rate(split)
        return f"  [against noisy labels: {rate:.1%} are wrong]" if rate else ""

    def noise_rate(self, split: str) -> float:
        return self.data.splits[split].noise_rate if split in self.data.splits else 0.0

    def sweep(self, function: Callable[[Batch], Tensor], split: str = "labeled") -> Tensor:
        return self.collect(lambda batch: {"rows": function(batch)}, split)["rows"].to(self.device)

    @torch.no_grad()
    def collect(self, function: Callable[[Batch], dict[str, Tensor]], split: str | Loader) -> dict[str, Tensor]:
        """What `function` returns for each batch, joined in order on the CPU. No sample is padded in or left out."""
        loader = self.loader(split) if isinstance(split, str) else split
        requests = requests_for(torch.arange(len(loader.samples)), self.data.settings.eval_batch_size)
        rank, ranks = collectives.rank(), collectives.world_size()
        with closing(loader.batches(requests[rank::ranks])) as loaded:  # or an error would leave workers running
            own = [{name: rows.cpu() for name, rows in function(batch).items()} for batch in loaded]
        by_rank = collectives.gather_objects(own)
        ordered = [by_rank[number % ranks][number // ranks] for number in range(len(requests))]
        return {name: torch.cat([one[name] for one in ordered]) for name in ordered[0]}

    def _sets_of(self, split: str, named: Any) -> dict[str, EvalSet]:
        data, key = self.data, f"evaluation.{split}"
        if named and (data.settings.cache_features or data.preprocessing["mode"] is None):
            raise ConfigError("scores images, but this run's model takes other inputs. Remove it.", key)
        sets = {OWN: EvalSet(self.evaluator, self.loader(split))} if split in data.splits else {}
        context = {"grayscale": data.preprocessing["mode"] == "L"}
        for name, evaluator in build_sets(named, key, **context).items():
            sets[name] = EvalSet(evaluator, data.eval_loader(cast(Samples, evaluator.samples), split, self.device))
        for name, (evaluator, loader) in sets.items():
            if not getattr(evaluator, "allow_seen", True):
                own_key = "evaluation.evaluator" if name == OWN else f"{key}.{name}"
                refuse_seen_identities(loader.samples, data, name == OWN, f"{own_key}.allow_seen")
            evaluator.check(loader.samples)
        return sets

    def _score(
        self, network: Network, eval_set: EvalSet, show: Callable[[dict], None] | None, plot_prefix: str
    ) -> dict[str, float]:
        evaluator, samples = eval_set.evaluator, eval_set.loader.samples
        with evaluating(network), made_whole(network) if getattr(evaluator, "all_logits", True) else nullcontext():
            rows = self.collect(
                lambda batch: evaluator.collect(evaluator.predict(network, batch), batch), eval_set.loader
            )
        if show is not None:
            collectives.on_first_rank(
                lambda: show({plot_prefix + name: plot for name, plot in evaluator.plots(rows, samples).items()})
            )
        figures = {name: float(value) for name, value in evaluator.compute(rows, samples).items()}
        if evaluator.main_metric not in figures:
            problem = f"its main_metric, '{evaluator.main_metric}', is not among its figures: {', '.join(figures)}."
            raise ConfigError(problem, "evaluation.evaluator")
        return figures


@contextmanager
def evaluating(root: nn.Module) -> Iterator[None]:
    """Eval mode without gradients; afterwards each submodule is in the mode it was in."""
    modes = [(module, module.training) for module in root.modules()]
    root.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def _save_plots(plots: dict, folder: Path) -> None:
    for name, figure in plots.items():
        with atomic_write(folder / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=120)

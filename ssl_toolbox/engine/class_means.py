"""Starting a head from the mean embedding of each class."""

import logging
from contextlib import closing

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.data.loading import requests_for
from ssl_toolbox.engine.evaluation import Evaluation, evaluating
from ssl_toolbox.models import Network

logger = logging.getLogger(__name__)

_KEY = "train.init_head_from_means"


def init_head_from_means(network: Network, evaluation: Evaluation, per_class: int | None = None) -> None:
    """Points each class's weights at the mean of its unit-length embeddings (Qi et al. 2018, arXiv 1712.07136).

    Every rank must call it, and ends with the same weights. A class without labelled samples keeps its own.

    Args:
        per_class: use only the first so many samples of each class.
    """
    head = network.find_head()
    if head is None or not callable(imprint := getattr(head, "imprint", None)):
        raise ConfigError("needs a head with an imprint method, as the built-in heads have. Remove this key.", _KEY)
    data, rank, ranks = evaluation.data, collectives.rank(), collectives.world_size()
    chosen = first_of_each_class(data.splits["labeled"].labels, per_class)
    logger.info("Starting the head from the class means of %s samples.", f"{len(chosen):,}")
    requests = requests_for(chosen, data.settings.eval_batch_size)[rank::ranks]

    # Only sums are kept, since the embeddings of millions of faces would not fit in memory.
    sums = torch.zeros(len(data.classes), head.get_parameter("weight").shape[-1], device=evaluation.device)
    read: list[Tensor] = []  # what the head reads, which in some models is not `Output.features`
    with (
        evaluating(network),
        head.register_forward_pre_hook(lambda _, arguments: read.append(arguments[0])),
        closing(evaluation.loader("labeled").batches(requests)) as loaded,
    ):
        for batch in loaded:
            network(batch.views[0])
            sums.index_add_(0, batch.labels, F.normalize(read.pop()))
    collectives.sum_over_ranks(sums)
    if not sums.isfinite().all():
        raise ConfigError("the model's embeddings are NaN or infinite. Check its pretrained weights.", _KEY)
    classes = sums.any(1).nonzero().flatten()
    imprint(classes, F.normalize(sums[classes]))


def first_of_each_class(labels: Tensor, count: int | None) -> Tensor:
    """The positions of the first `count` samples of each class, or of all, in order."""
    if count is None:
        return torch.arange(len(labels))
    ordered, order = labels.sort(stable=True)
    place_in_class = torch.arange(len(labels)) - torch.searchsorted(ordered, ordered)
    return order[place_in_class < count].sort().values

"""Doppelganger mining."""

from typing import Any

from ssl_toolbox.core.config.bounds import NonNegativeInt, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.data.samplers.doppelgangers import Share
from ssl_toolbox.trainers.classifier import Classifier
from ssl_toolbox.trainers.parts.contract import Needs


@TRAINERS.register_module()
class DOPMining(Classifier):
    """Trains on batches of identities that the model confuses (Smirnov et al., 2017, Doppelganger Mining).

    It is `Classifier` with the sampler `dop`, whose keys and defaults these are.
    """

    needs = Needs(all_logits=False)

    def __init__(
        self,
        images_per_identity: PositiveInt | None = None,
        random_share: Share | None = None,
        lag: NonNegativeInt | None = None,
        negatives: bool | None = None,
        **common: Any,
    ) -> None:
        if common.pop("sampler", None) not in (None, "dop", {"type": "dop"}):
            raise ConfigError(
                "DOPMining sets the sampler itself. Give it the sampler's keys directly, "
                "or use the trainer Classifier with this sampler.",
                "sampler",
            )
        keys: dict[str, Any] = {"type": "dop", "images_per_identity": images_per_identity, "random_share": random_share}
        keys |= {"lag": lag, "negatives": negatives}
        super().__init__(sampler={key: value for key, value in keys.items() if value is not None}, **common)

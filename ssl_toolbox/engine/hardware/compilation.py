"""`torch.compile` for the trunks, where the time goes. Heads, trainers and evaluation stay eager."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ssl_toolbox.core.config.arguments import check_arguments
from ssl_toolbox.core.errors import ConfigError, first_line, keys_under
from ssl_toolbox.models import Network


def compile_trunks(root: nn.Module, options: Mapping[str, Any]) -> None:
    """A trunk compiles once with gradients and once without, and once more for each if its batch size varies."""
    with keys_under("train.compile"):
        arguments = check_arguments(_compiled, options, {"embed": None}, name="torch.compile")
    del arguments["embed"]
    for network in root.modules():
        if isinstance(network, Network):
            network.compiled_embed = _compiled(type(network).embed, **arguments)


def _compiled(
    embed: Any, backend: str | Callable[..., Any] = "inductor", mode: str | None = None, fullgraph: bool = False
) -> Callable[[Network, Tensor], Any]:
    from torch._dynamo.exc import TorchDynamoException

    def failure(error: Exception) -> ConfigError:
        cause = first_line(getattr(error, "inner_exception", error))
        return ConfigError(f"torch.compile failed ({cause}). Fix that, or set False.", "train.compile")

    try:
        compiled = torch.compile(embed, backend=backend, mode=mode, fullgraph=fullgraph)
    except RuntimeError as error:
        raise failure(error) from error

    def run(network: Network, inputs: Tensor) -> Any:
        try:
            return compiled(network, inputs)
        except TorchDynamoException as error:
            raise failure(error) from error

    return run

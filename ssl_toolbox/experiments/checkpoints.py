"""Opening a checkpoint for use, whether it is ours, SemiCLS's or bare weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ssl_toolbox.compat.checkpoints import open_foreign
from ssl_toolbox.compat.configs import read_as_semicls_does, require_split_file
from ssl_toolbox.core.checkpoint import read_weights_file
from ssl_toolbox.core.config.loading import ConfigSource, load_config
from ssl_toolbox.core.config.relocation import relocated
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.engine.checkpointing.run_folder import CONFIG


@contextmanager
def opened(
    path: str | Path, cfg: ConfigSource | None = None, overrides: str = "", needs_data: bool = False
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """A checkpoint, and the config to use it with: `cfg`, or else its own, which imports nothing."""
    checkpoint = read_weights_file(path)
    if "format_version" not in checkpoint:
        yield open_foreign(checkpoint, path, cfg, overrides, needs_data)
        return
    place = Path(path).expanduser()
    own = checkpoint["config"] = relocated(checkpoint["config"], place if place.is_dir() else place.parent)
    own["train"]["device"] = "auto"  # it may have been trained on another machine
    config = load_config(own, overrides, trusted=False) if cfg is None else load_config(cfg, overrides)
    if cfg is not None and "seed" not in [clause.split()[0] for clause in overrides.split("|") if clause.strip()]:
        config["seed"] = own["seed"]  # the split depends on it
    if needs_data:
        require_split_file(config)
    try:
        yield checkpoint, read_as_semicls_does(config)
    except ConfigError as error:
        if cfg is None and own.get("custom_imports") and error.key.endswith("type"):
            raise ConfigError(
                f"{path} was trained with plugins, and a checkpoint never imports code. "
                f"Pass the run's config with --cfg, such as the {CONFIG} in its folder.",
                error.key,
            ) from error
        raise

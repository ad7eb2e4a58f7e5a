"""Where a backbone's files are: in a folder, or in a repository of the Hugging Face hub at some revision."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssl_toolbox.core.errors import ConfigError, on_one_line

FOLDER_REMEDY = "A model's folder needs its config.json and its weights, as `hf download` writes them."
_TIMM_PREFIXES = ("hf-hub:", "hf_hub:")


def hub_refusal(error: BaseException | None) -> str | None:
    """The hub's own answer and its remedy, if one caused `error`. Its clients wrap most in advice on connections."""
    from huggingface_hub import errors

    while error is not None and not isinstance(error, errors.HfHubHTTPError):
        error = error.__cause__
    if error is None:
        return None
    status, log_in = error.response.status_code, "log in with `hf auth login` or HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        remedy = f"The model is gated: ask for access on its page, and {log_in}."
    elif status == 429:
        remedy = f"That is its rate limit: wait, or {log_in} for a higher one."
    else:
        remedy = "Try again later." if status >= 500 else f"Check the name and, for a private model, {log_in}."
    return f"the hub answered {status}: {str(error.server_message or on_one_line(error)).rstrip('. ')}. {remedy}"


@dataclass(frozen=True)
class Origin:
    """A folder, a repository or the name of a timm model; the last two with an optional branch, tag or commit."""

    name: str
    revision: str | None = None
    is_folder: bool = False

    @classmethod
    def of(cls, backbone: str | Path) -> "Origin":
        if (folder := Path(backbone).expanduser()).is_dir():
            return cls(str(folder), is_folder=True)
        name, pinned, revision = str(backbone).partition("@")
        for prefix in _TIMM_PREFIXES:
            name = name.removeprefix(prefix)
        if pinned and Path(name).expanduser().is_dir():
            raise ConfigError(f"the backbone '{name}' is a folder, which has no revisions. Remove '@{revision}'.")
        if name.startswith((".", "/", "~")) or "\\" in name or name.count("/") > 1:
            raise ConfigError(f"the backbone '{backbone}' is not a folder. {FOLDER_REMEDY}")
        if pinned and not revision:
            raise ConfigError(f"the backbone '{backbone}' lacks a branch, tag or commit after its '@'. Add one.")
        return cls(name, revision or None)

    @property
    def for_timm(self) -> str:
        if self.is_folder:
            return f"local-dir:{self.name}"
        if "/" not in self.name:
            return self.name
        return f"hf-hub:{self.name}@{self.revision}" if self.revision else f"hf-hub:{self.name}"

    def read_json(self, filename: str) -> dict[str, Any] | None:
        """None if it has no such file."""
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if self.is_folder:
            path = Path(self.name, filename)
            return json.loads(path.read_bytes()) if path.exists() else None
        try:
            return json.loads(Path(hf_hub_download(self.name, filename, revision=self.revision)).read_bytes())
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError:
            if try_to_load_from_cache(self.name, filename, revision=self.revision) is None:
                raise
            return None  # offline, and the cache remembers that there is none

    def commit(self) -> str | None:
        """The one that its revision stood for when its files were last fetched. None for a folder."""
        from huggingface_hub import try_to_load_from_cache

        for filename in () if self.is_folder else ("config.json", "model.safetensors", "pytorch_model.bin"):
            if isinstance(path := try_to_load_from_cache(self.name, filename, revision=self.revision), str):
                return Path(path).parent.name
        return None

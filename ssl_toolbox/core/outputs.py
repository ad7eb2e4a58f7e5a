"""Making a place for a command's results, without losing what someone else keeps there."""

from collections.abc import Sequence
from pathlib import Path

from ssl_toolbox.core.errors import RunFolderError
from ssl_toolbox.core.files import require_closed


def made_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunFolderError(f"cannot create {folder}: {error.strerror}. Choose another --out.") from error
    return folder


def check_replaceable(path: Path, first_columns: Sequence[str], exactly: bool = False) -> None:
    """Refuses to let a command overwrite a file that does not begin as its own output does, or that is open."""
    header = [*first_columns[:-1], first_columns[-1] + "\n" * exactly]
    if path.is_file() and path.stat().st_size and not begins_with(path, header):
        raise RunFolderError(f"{path} exists and was not written by this command. Choose another --out.")
    require_closed([path] if path.is_file() else [])


def begins_with(table: Path, columns: Sequence[str]) -> bool:
    with table.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(1000).startswith(",".join(columns))

"""The probes and distractors of an identification benchmark, without those that its lists call noisy."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.folders import scan_unlabeled
from ssl_toolbox.data.tables.label_lists import find_paths
from ssl_toolbox.data.tables.reading import Row
from ssl_toolbox.data.tables.text import read_lines

logger = logging.getLogger(__name__)


def read_images(source: str | Path, root: str | Path | None, noisy: str | Path | None) -> list[Path]:
    """The images in a folder, at any depth, or in a list of paths; each once."""
    source = Path(source).expanduser()
    if source.is_dir():
        paths = [record.path for record in scan_unlabeled(source)]
    else:
        paths = find_paths(source, [Row(number, {"path": text}) for number, text in _entries(source)], root)
    paths = list(dict.fromkeys(paths))
    if not (kept := _without(paths, Path(noisy).expanduser()) if noisy and paths else paths):
        raise DataError(f"{source} leaves no image. Check the path, and any list of noisy images.")
    return kept


def _without(paths: Sequence[Path], noisy: Path) -> list[Path]:
    """A line names the images whose path ends so: FaceScrub's list has bare names, and MegaFace's two folders too."""
    endings = {Path(text).parts for _, text in _entries(noisy)}
    lengths = {len(parts) for parts in endings}
    kept = [path for path in paths if not any(path.parts[-length:] in endings for length in lengths)]
    if endings and len(kept) == len(paths):
        raise DataError(f"{noisy} names none of the images, such as {paths[0]}. Check the list, or remove its key.")
    logger.info("%s has %d entries, and removes %d images.", noisy, len(endings), len(paths) - len(kept))
    return kept


def _entries(file: Path) -> list[tuple[int, str]]:
    numbered = enumerate(map(str.strip, read_lines(file)), 1)
    return [(number, text) for number, text in numbered if text and not text.startswith("#")]

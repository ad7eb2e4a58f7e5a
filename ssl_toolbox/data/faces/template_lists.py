"""The lists of the IJB-B and IJB-C benchmarks, as InsightFace distributes them."""

import re
from pathlib import Path

import numpy as np

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.faces.alignment import AlignedImages
from ssl_toolbox.data.faces.landmarks import read_landmarks
from ssl_toolbox.data.images.decoding import ImageFiles
from ssl_toolbox.data.samples import Items, Samples
from ssl_toolbox.data.tables.integers import line_of, read_integers
from ssl_toolbox.data.tables.label_lists import find_paths
from ssl_toolbox.data.tables.reading import read_table


def read_media(
    file: str | Path, root: str | Path | None, landmarks: str | Path | None, size: int, grayscale: bool
) -> tuple[Samples, np.ndarray, np.ndarray]:
    """The image, the template and the medium of each `name template medium` line."""
    paths, lines, numbers = _read_media_list(file, root)
    images: Items = ImageFiles(paths, grayscale)
    if landmarks is not None:
        records, points = read_landmarks(landmarks, root, labeled=False)
        rows: dict[str, int] = {}
        for row, record in enumerate(records):
            if (points[rows.setdefault(str(record.path), row)] != points[row]).any():
                raise DataError(f"{landmarks}, line {record.line}: {record.path} has other landmarks above. Keep one.")
        for line, path in zip(lines, paths, strict=True):
            if path not in rows:
                raise DataError(f"{file}, line {line}: {path} is not in {landmarks}. Use the lists of one benchmark.")
        images = AlignedImages(paths, points[[rows[path] for path in paths]], size, grayscale)
    return Samples(images, names=paths), numbers[:, 0], numbers[:, 1]


def read_template_pairs(
    file: str | Path, templates: np.ndarray, origin: str | Path
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both sides of each `template1 template2 same` line as places in the ascending `templates`, and its answer."""
    file = Path(file).expanduser()
    *sides, same = read_integers(file, 3, "two template numbers and then 1 (same) or 0 (different)").T
    if len(odd := np.flatnonzero((same != 0) & (same != 1))):
        raise DataError(f"{file}, line {line_of(file, odd[0])}: ends in {same[odd[0]]}. Write 1 (same) or 0.")
    places = []
    for side in sides:
        places.append(templates.searchsorted(side).clip(max=len(templates) - 1).astype(np.int32))
        if len(unknown := np.flatnonzero(templates[places[-1]] != side)):
            raise DataError(
                f"{file}, line {line_of(file, unknown[0])}: template {side[unknown[0]]} has no image in {origin}. "
                "Use the lists of one benchmark."
            )
    return places[0], places[1], same == 1


def _read_media_list(file: str | Path, root: str | Path | None) -> tuple[list[str], list[int], np.ndarray]:
    table = read_table(file, root)
    if not table.rows:
        raise DataError(f"{file} lists no images. Write 'name template medium' on each line.")
    # By position, unless the headings say that the medium comes first.
    columns = sorted((name for name in table.columns if name != "path"), key=lambda name: not name.startswith("t"))
    numbers = []
    for row in table.rows:
        cells = [row.cells[name] for name in columns if row.cells[name]]
        if len(cells) != 2 or not all(re.fullmatch(r"-?[0-9]{1,18}", cell) for cell in cells):
            raise DataError(f"{file}, line {row.line}: write the image's name, and its template and medium numbers.")
        numbers.append((int(cells[0]), int(cells[1])))
    paths = [str(path) for path in find_paths(table.file, table.rows, root)]
    return paths, [row.line for row in table.rows], np.array(numbers)

"""Adding people to a face bank, and removing them."""

import hashlib
import logging
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from filelock import FileLock

from ssl_toolbox.core.config.loading import ConfigSource
from ssl_toolbox.core.errors import ConfigError, DataError, RunFolderError, counted, first_few, suggest
from ssl_toolbox.data.tables.folders import scan_classes
from ssl_toolbox.data.tables.paths import relative_if_possible
from ssl_toolbox.data.tables.rows import Record
from ssl_toolbox.deploy.image_files import ImageBatches
from ssl_toolbox.engine.checks.held_out import named_among
from ssl_toolbox.engine.logging.transcript import transcript
from ssl_toolbox.faces.bank import FaceBank, Header, check_threshold, read_bank, write_bank
from ssl_toolbox.faces.embedding import FaceModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Enrollment:
    """The bank as it was written, how many images were new to it, and the reason for each file that was skipped."""

    bank: FaceBank
    added: int
    unreadable: dict[str, str]


def enroll(
    checkpoint: str | Path,
    folder: str | Path,
    out: str | Path,
    *,
    threshold: float | None = None,
    far: float | None = None,
    strangers: str | Path | None = None,
    flip: bool | None = None,
    cfg: ConfigSource | None = None,
    device: str = "auto",
) -> Enrollment:
    """Adds the people in `folder` to the bank `out`, which keeps everyone and every image that it already has.

    The options default to the bank's own; a new bank flips, and is calibrated for a false accept rate of 0.01.

    Args:
        checkpoint: a checkpoint or a run folder.
        folder: holds a folder of images for each person, under their name.
        threshold: the squared distance, up to 4, from which an image is a stranger's.
        far: instead, calibrate the threshold to accept this share of strangers' images. It is refused if there are
            too few people to keep it.
        strangers: a folder of other people's faces to calibrate on, in place of any that the bank has. Each person has
            a folder there, or a single image.
        flip: average each image with its mirror image. Right for faces, wrong for writing.
        cfg: the run's config, needed only for a run with plugins.
    """
    _check_options(threshold, far)
    path = Path(out).expanduser()
    with transcript(), _locked(path):
        names = {str(record.path): str(record.label) for record in scan_classes(folder)}
        outside = [] if strangers is None else scan_classes(strangers, unsorted=True)
        if strangers is not None and not outside:
            raise DataError(f"{strangers} has no images. Check the path.")
        model = FaceModel(checkpoint, cfg, device)
        before = _bank_to_extend(path, model, flip)
        batches = ImageBatches(list(names), model.predictor.preprocessing, "Enrolling")
        bank = _extended(before, model, batches, names)
        bank = _with_strangers(bank, model, outside) if outside else bank
        header = replace(bank.header, checkpoints=_places(Path(checkpoint).expanduser(), path))
        if threshold or far:
            header = replace(header, threshold=threshold, far=far)
        if missing := sorted(set(names.values()) - set(bank.people)):
            raise DataError(f"{folder} has no readable image of {first_few(missing)}. Add one, or remove their folder.")
        if header.far:
            _check_are_unseen(header.stranger_names or header.names, model)
        bank = _save(path, replace(bank, header=header), promised=far is not None)
        added = len(bank.embeddings) - len(before.embeddings)
        known = len(names) - len(batches.unreadable) - added
        logger.info("Added %s; %s in the bank already.", counted(added, "image"), counted(known, "was", "were"))
    return Enrollment(bank, added, batches.unreadable)


def unenroll(bank: str | Path, names: str | Sequence[str]) -> FaceBank:
    """Removes people and all their embeddings from a bank. It needs no model."""
    path = Path(bank).expanduser()
    leaving = {unicodedata.normalize("NFC", name) for name in ([names] if isinstance(names, str) else names)}
    with transcript(), _locked(path):
        stored = read_bank(path)
        everyone = {*stored.people, *stored.header.stranger_names}
        if unknown := sorted(leaving - everyone):
            raise DataError(f"{path} has nobody called '{unknown[0]}'. {suggest(unknown[0], sorted(everyone))}")
        return _save(path, stored.without(leaving))


def _check_options(threshold: float | None, far: float | None) -> None:
    check_threshold(threshold)
    if far is not None and not 0 < far < 1:
        raise ConfigError(f"got {far}, but it should be a share between 0 and 1, such as 0.01.", "--far")
    if threshold and far:
        raise ConfigError("calibrates the threshold, but --threshold gives one. Remove one of the two.", "--far")


def _check_are_unseen(stand_ins: Sequence[str], model: FaceModel) -> None:
    if seen := named_among(stand_ins, model.predictor.classes):
        raise DataError(
            f"the model was trained on {first_few(seen)}, so a threshold that is calibrated on them would be too lax. "
            "Give --strangers whom it has not seen, or a --threshold."
        )


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Makes writers take turns, as the later of two would otherwise drop what the earlier added."""
    real = path.resolve()
    if real.is_dir() or not real.parent.is_dir():
        raise RunFolderError(f"{path} cannot be a face bank, which is a file in an existing folder. Check the path.")
    lock = FileLock(real.with_name(f".{real.name}.lock"))
    try:
        lock.acquire()
    except OSError as error:
        raise RunFolderError(f"cannot write beside {path}: {error.strerror}. Choose another folder.") from error
    try:
        yield
    finally:
        lock.release()


def _bank_to_extend(path: Path, model: FaceModel, flip: bool | None) -> FaceBank:
    if not path.exists():
        return FaceBank(Header(model.fingerprint, [], flip is not False, [], []), torch.zeros(0))
    bank = read_bank(path)
    model.check_made(bank, path, "Use the model that made it, or enrol everyone into a new bank.")
    if flip not in (None, bank.header.flip):
        made = "with" if bank.header.flip else "without"
        raise ConfigError(f"{path} was made {made} flipping. Leave the option out, or start a new bank.", "--flip")
    return bank


def _extended(bank: FaceBank, model: FaceModel, batches: ImageBatches, names: dict[str, str]) -> FaceBank:
    """`bank` with those images of `batches` that it lacks. A file is known by its content."""
    owners, embeddings = dict(zip(bank.header.digests, bank.header.names, strict=True)), [bank.embeddings]
    first_seen: dict[str, str] = {}
    for paths, inputs in batches:
        new = []
        for row, path in enumerate(paths):
            if (digest := _digest(path)) not in owners:
                owners[digest], first_seen[digest] = names[path], path
                new.append(row)
            elif owners[digest] != names[path]:
                twin = first_seen.get(digest, f"an image that is enrolled as '{owners[digest]}'")
                raise DataError(
                    f"{path} is the same as {twin}, and cannot show two people. Nothing was enrolled. "
                    "Remove the wrong file, or the wrong name with `ssl-toolbox unenroll`."
                )
        if new:
            embeddings.append(model.embed(inputs[new], bank.header.flip))
    header = replace(bank.header, names=list(owners.values()), digests=list(owners))
    return FaceBank(header, torch.cat(embeddings), bank.strangers)


def _with_strangers(bank: FaceBank, model: FaceModel, records: Sequence[Record]) -> FaceBank:
    names = {str(one.path): one.label or unicodedata.normalize("NFC", Path(one.path).stem) for one in records}
    if both := sorted(set(names.values()).intersection(bank.people)):
        raise DataError(f"the strangers include enrolled people: {first_few(both)}. Remove their images.")
    batches = ImageBatches(list(names), model.predictor.preprocessing, "Reading strangers")
    embeddings = torch.cat([model.embed(inputs, bank.header.flip) for _, inputs in batches])
    paths = [path for path in names if path not in batches.unreadable]
    header = replace(
        bank.header, stranger_names=[names[path] for path in paths], stranger_digests=[*map(_digest, paths)]
    )
    return FaceBank(header, bank.embeddings, embeddings)


def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _places(checkpoint: Path, bank: Path) -> list[str]:
    """The relative path survives moving both files together, and the absolute one moving the bank alone."""
    places = Path(relative_if_possible(checkpoint.resolve(), bank.resolve().parent)), checkpoint.resolve()
    return [place.as_posix() for place in dict.fromkeys(places)]


def _save(path: Path, bank: FaceBank, promised: bool = False) -> FaceBank:
    bank = bank.calibrated(promised)
    write_bank(path.resolve(), bank)  # a link to the bank stays a link
    logger.info(
        "%s holds %s of %s.",
        path,
        counted(len(bank.embeddings), "image"),
        counted(len(bank.people), "person", "people"),
    )
    if bank.header.threshold is not None:
        logger.info(
            "Its threshold is %.4f, %s.", bank.header.threshold, "as calibrated" if bank.header.far else "as given"
        )
    if accepts := bank.false_accepts():
        logger.info(
            "Expect it to accept about %.1f%% of strangers' images (95%% interval: %.1f%% to %.1f%%, from %d people).",
            *(100 * share for share in accepts[:3]),
            accepts.people,
        )
    return bank

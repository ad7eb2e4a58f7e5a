"""Verification on a set of pairs that brings its own images."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import EVALUATORS
from ssl_toolbox.data.faces.verification_bin import read_verification_bin
from ssl_toolbox.data.images.decoding import ImageFiles, require_readable
from ssl_toolbox.data.samples import Samples
from ssl_toolbox.evaluation.verification.evaluator import Rate, Verification
from ssl_toolbox.evaluation.verification.pairs import PairList, Pairs, check_pairs


@EVALUATORS.register_module()
class PairSet(Verification):
    """`Verification` on an InsightFace .bin file, LFW's pair files, or a list of `path1 path2 same` lines.

    Args:
        pairs: the file, or the files of a list that comes in parts, as LFW's match and mismatch CSV files do.
        root: the folder that a list's paths start from, or that holds LFW's folder for each person.
        check_images: decode every image at start-up, so that a damaged one does not stop the run later.

    The other keys are those of `Verification`.
    """

    def __init__(
        self,
        pairs: str | Path | Annotated[list[str | Path], Field(min_length=1)],
        root: str | Path | None = None,
        folds: Annotated[int, Field(ge=2)] = 10,
        fars: tuple[Rate, ...] = (1e-2, 1e-3),
        flip: bool = True,
        main_metric: str = "accuracy",
        check_images: bool = True,
        grayscale: bool = False,
        allow_seen: bool = False,
    ) -> None:
        super().__init__(folds=folds, fars=fars, flip=flip, rank1=False, main_metric=main_metric, allow_seen=allow_seen)
        if not isinstance(pairs, list) and (file := Path(pairs).expanduser()).suffix.lower() == ".bin":
            if root is not None:
                raise ConfigError("applies to a list of paths, but a .bin file holds its images. Remove it.", "root")
            images, positions, same = read_verification_bin(file, grayscale)
            self.samples = Samples(images, [0] * len(images), names=images.names)
            self._own_pairs = Pairs(positions[:, 0], positions[:, 1], same)
        else:
            listed = PairList(pairs, root)
            file, paths = listed.file, listed.images()
            self.samples = Samples(ImageFiles(paths, grayscale), [0] * len(paths), names=paths)
            self._own_pairs = listed.pairs({path: position for position, path in enumerate(paths)})
            self.samples.identities = listed.people
        check_pairs(self._own_pairs, folds, file)
        if check_images:
            require_readable(self.samples.item, len(self.samples))

    def _pairs_of(self, samples: Samples) -> Pairs:
        return self._own_pairs

"""Finding a benchmark's files, and fetching them once when they are missing."""

import http.client
import logging
import shutil
import socket
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ssl_toolbox.core.errors import DataError
from ssl_toolbox.core.files import require_fetched

logger = logging.getLogger(__name__)

_SILENCE_SECONDS = 60


@dataclass(frozen=True)
class Benchmark:
    """A published data set.

    Attributes:
        name: its class in `torchvision.datasets`, which knows the addresses and checksums.
        folder: where its files go under the root, as in torchvision.
        files: the files that we read. Each may also be there with ".gz" added.
        archive: the official archive that holds `folder`, or None if the files are published one by one.
    """

    name: str
    folder: str
    files: Sequence[str]
    archive: str | None = None

    def locate(self, root: str | Path, download: bool) -> Path:
        """The folder that holds every file. No checksum is asked of files that are there, so repacked ones serve."""
        root = Path(root).expanduser()
        folder = root / self.folder
        for candidate in (folder, root):
            if not self._missing_from(candidate):
                return candidate
        for candidate in (folder, root):
            # Completing it could mix official files with repacked ones.
            if 0 < len(missing := self._missing_from(candidate)) < len(self.files):
                raise DataError(
                    f"{candidate} holds only part of {self.name}: it lacks {', '.join(missing)}. "
                    "Add what is missing, or remove the rest to download it afresh."
                )
        if not download and not (self.archive and (root / self.archive).is_file()):
            raise DataError(f"{self.name} is not in {root}. Set data.download to True, or {self._by_hand(root)}")
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / ".download.lock"):
                if self._missing_from(folder):  # another process may have fetched it while this one waited
                    self._install(root)
        except (OSError, EOFError, RuntimeError, http.client.HTTPException, tarfile.TarError) as error:
            raise DataError(
                f"cannot fetch {self.name} into {root}: {error}. Try again, or {self._by_hand(root)}"
            ) from error
        return folder

    def _missing_from(self, folder: Path) -> list[str]:
        return [name for name in self.files if not any((folder / f"{name}{end}").is_file() for end in ("", ".gz"))]

    def _install(self, root: Path) -> None:
        """Builds the folder out of sight and renames it, so that it is either whole or absent."""
        scratch = root / f".{self.name}.partial"
        shutil.rmtree(scratch, ignore_errors=True)  # left by a process that was killed
        built = scratch / self.folder
        built.mkdir(parents=True)
        try:
            if self.archive is None:
                self._download(built)
            elif (root / self.archive).is_file():
                self._unpack(root / self.archive, scratch)
            else:
                self._download(scratch)
                self._unpack(scratch / self.archive, scratch)
            if missing := self._missing_from(built):
                raise RuntimeError(f"{self.archive} lacks {self.folder}/{missing[0]}")
            (root / self.folder).parent.mkdir(exist_ok=True)
            built.replace(root / self.folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _unpack(self, archive: Path, folder: Path) -> None:
        try:
            with tarfile.open(archive) as packed:
                packed.extractall(folder, filter="data")  # torchvision's `extract_archive` lets "../" escape
        except (tarfile.TarError, EOFError) as error:
            raise RuntimeError(f"{archive} is damaged or incomplete, so delete it") from error

    def _download(self, folder: Path) -> None:
        usual_timeout = socket.getdefaulttimeout()
        socket.setdefaulttimeout(_SILENCE_SECONDS)  # torchvision sets none, and a firewall would hang the run
        try:
            for name, md5, urls in self._published():
                _download_from_any(urls, folder / name, md5)
        finally:
            socket.setdefaulttimeout(usual_timeout)

    def _published(self) -> list[tuple[str, str, list[str]]]:
        """Each file to download, with its checksum and addresses."""
        import torchvision.datasets

        official = getattr(torchvision.datasets, self.name)
        if self.archive:
            return [(self.archive, official.tgz_md5, [official.url])]
        return [(name, md5, [mirror + name for mirror in official.mirrors]) for name, md5 in official.resources]

    def _by_hand(self, root: Path) -> str:
        names, _, urls = zip(*self._published(), strict=True)
        if self.archive:
            return f"put {urls[0][0]} in {root}, or the unpacked {', '.join(self.files)} in {root / self.folder}."
        return f"put {', '.join(names)} from {urls[0][0].removesuffix(names[0])} in {root / self.folder}."


def _download_from_any(urls: Sequence[str], file: Path, md5: str) -> None:
    from torchvision.datasets.utils import download_url

    for url in urls:
        logger.info("Downloading %s", url)
        try:
            download_url(url, file.parent, file.name, md5)
            return
        except RuntimeError:  # how torchvision reports a checksum that differs
            problem = f"{url} sent a file with the wrong checksum"
        except (OSError, http.client.HTTPException) as error:
            problem = f"{url} failed ({error})"
    raise RuntimeError(problem)


def damaged(file: Path, problem: object) -> DataError:
    """The error for a benchmark file that is there but cannot be used."""
    require_fetched(file)
    return DataError(f"{file} is damaged or in another format: {problem}. Replace it, or download the data set afresh.")

"""The earlier `fit`, taken from the repository's history and kept running in a process of its own."""

import io
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from fit_study.scores import Answer
from fit_study.tasks import Task

COMMIT = "a5449ed"


class Released:
    """Starts at the first call. Its code, its feature cache and its log are kept in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._process: subprocess.Popen[bytes] | None = None

    def answer(self, task: Task) -> Answer:
        return Answer(**self.call("answer", task.train.last_block, task.given, task.test.last_block, task.seed))

    def call(self, name: str, *arguments: Any) -> Any:
        """A function of released_worker.py."""
        process = self._process = self._process or self._start()
        try:
            pickle.dump((name, arguments), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            raise RuntimeError(f"the released fit failed: see {self.folder / 'log.txt'}") from None

    def close(self) -> None:
        if self._process:
            self._process.communicate()

    def _start(self) -> subprocess.Popen[bytes]:
        here, code = Path(__file__).absolute().parent, self.folder / COMMIT
        if not code.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            archive = subprocess.check_output(["git", "archive", COMMIT], cwd=here.parents[1])
            with (
                tarfile.open(fileobj=io.BytesIO(archive)) as files,
                tempfile.TemporaryDirectory(dir=self.folder) as new,
            ):
                files.extractall(Path(new, COMMIT), filter="data")
                Path(new, COMMIT).rename(code)
        variables = os.environ | {"PYTHONPATH": str(code), "SSL_TOOLBOX_CACHE": str(self.folder / "cache")}
        command = [sys.executable, "-P", str(here / "released_worker.py")]
        with (self.folder / "log.txt").open("w") as log:
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=variables)

"""A GPU image lacks many of the dependencies. Training must need only those that it uses."""

import subprocess
import sys

from support.harness import tiny
from support.paths import ROOT

ABSENT = [
    *("cv2", "flask", "huggingface_hub", "matplotlib", "mmcv", "sentencepiece"),
    *("tensorboard", "timm", "transformers", "waitress", "werkzeug"),
]


def test_a_run_needs_none_of_the_packages_that_it_does_not_use(tmp_path):
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT})); import ssl_toolbox\n"
        f"print(ssl_toolbox.train({tiny(log=dict(tensorboard=True))}, sys.argv[1]).metrics['step'])"
    )
    ended = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert ended.stdout == "8\n", ended.stderr
    assert "warning: Training goes on without TensorBoard" in ended.stderr

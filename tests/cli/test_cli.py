import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import setuptools
from support.harness import tiny
from support.paths import CLOUDS_CONFIG, ROOT

from ssl_toolbox.cli import main
from ssl_toolbox.core.checkpoint import read_checkpoint
from ssl_toolbox.core.config.files import config_text
from ssl_toolbox.core.registry import REGISTRIES


@pytest.fixture
def cfg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny.py").write_text(config_text(tiny()))
    return "tiny.py"


def tool(name, *arguments):
    return subprocess.run([sys.executable, ROOT / "tools" / name, *arguments], capture_output=True, text=True)


def test_flags_reach_the_run_and_the_test_tool_reproduces_it(cfg):
    flags = ["--seed", "7", "--fp16", "--use_BN", "False", "--gpu-id", "0", "--no-progress", "--local_rank=0"]
    assert main(["train", "--cfg", cfg, *flags, "--other-args", "seed 1|train trainer T 1|"]) == 0
    (out,) = Path("result").iterdir()
    stored = read_checkpoint(out)["config"]
    assert (stored["seed"], stored["amp"]["dtype"], stored["train"]["sync_bn"]) == (7, "fp16", False)
    Path(cfg).unlink()
    tested, trained = tool("test.py", "--checkpoint", out / "checkpoint.pth.tar"), (out / "metrics.json").read_text()
    assert json.loads(tested.stdout).items() <= json.loads(trained).items()


def test_a_bare_resume_starts_and_then_continues(cfg, capsys):
    for resumed in (False, True):
        assert main(["train", "--cfg", cfg, "--out", "run", "--resume"]) == 0
        assert ("Resuming at step 8" in capsys.readouterr().err) == resumed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --cfg absent.py", "there is no config file absent.py"),
        ("train --cfg tiny.py --other-args=model~type~resnet", "model.type: .*Did you mean 'resnet"),
        ("train --cfg tiny.py --other-args=optimizer~lr~fast", "optimizer.lr: got 'fast'"),
        ("train --cfg tiny.py --other-args=data~num_labeled~5000", "class '8' has 124"),
        ("train --cfg cifar10/fixmatch --other-args=data~download~False", "cifar-10-batches-py"),
        ("train --cfg tiny.py --pretrained absent.pt", "there is no checkpoint absent.pt"),
        ("train --cfg tiny.py --resume absent.pt", "there is no checkpoint absent.pt"),
        ("train --cfg tiny.py --resume", "needs --out"),
        ("train --cfg tiny.py --resume cut.pth.tar", "cut.pth.tar is truncated"),
        ("train --cfg tiny.py --out tiny.py", "cannot write into tiny.py"),
        ("test --checkpoint cut.pth.tar", "cut.pth.tar is truncated"),
        ("list trainer", "Did you mean 'trainers'"),
    ],
)
def test_a_mistake_gets_one_line_and_status_two(cfg, capsys, arguments, message):
    Path("cut.pth.tar").write_bytes(b"PK\x03\x04" + bytes(100))
    assert main([word.replace("~", " ") for word in arguments.split()]) == 2
    assert re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)
    assert not list(Path().glob("result/*"))


def test_a_checkpoint_imports_no_plugin(cfg):
    assert main(["train", "--cfg", str(CLOUDS_CONFIG), "--out", "run"]) == 0
    tested = tool("test.py", "--checkpoint", "run")
    assert tested.returncode == 2
    assert "Pass the run's config with --cfg" in tested.stderr


def test_list_shows_every_entry_with_its_keys(capsys):
    assert main(["list"]) == 0
    shown = capsys.readouterr().out
    assert all(f"  {name}(" in shown for registry in REGISTRIES.values() for name in registry.entries())
    assert re.search(r"FixMatch\(threshold=0.95,[^)]*loss_x=None", shown)
    assert "  cifar10/fixmatch\n" in shown


def test_a_broken_config_is_reported_before_torch_loads(cfg):
    Path("broken.py").write_text("x = (")
    script = "import sys, ssl_toolbox.cli as c; print(c.main(['train', '--cfg', 'broken.py']), 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2 False\n"


def test_setup_cfg_ships_every_package():
    with contextlib.chdir(ROOT):
        distribution = setuptools.Distribution({"script_name": "setup.py"})
        distribution.parse_config_files()
        distribution.set_defaults()
    found = [".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "ssl_toolbox").rglob("__init__.py")]
    found += [".".join(["ssl_toolbox", *path.parent.relative_to(ROOT).parts]) for path in ROOT.glob("configs/**/*.py")]
    assert set(distribution.packages) == {*found, "ssl_toolbox.review.static"}

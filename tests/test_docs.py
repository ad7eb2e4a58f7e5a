import argparse
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from support.paths import ROOT

from ssl_toolbox import TRAINERS, train
from ssl_toolbox.cli import main
from ssl_toolbox.core.config.files import find_config

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
    ROOT / "benchmarks/README.md",
    *sorted(ROOT.glob("examples/*/*.md")),
]
SHORT = ["--other-args", "train total_steps 8|train eval_step 8|log tensorboard False"]
CUT_SHORT = {"train": SHORT, "compare": SHORT, "find-lr": ["--steps", "40"]}


def commands(page, fence):
    """The arguments of our commands in a page's shell blocks, however they are launched."""
    blocks = re.findall(rf"^```{fence}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).replace("\\\n", " ")
    found = re.findall(r"(?:^ssl-toolbox|-m ssl_toolbox|tools/(train|test)\.py) (.*?)&?$", lines, re.MULTILINE)
    return [shlex.split(f"{verb} {rest}", comments=True) for verb, rest in found]


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "sh quick")], ids=page_name)
def test_the_quick_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in commands(page, "sh quick"):
        assert main(arguments + CUT_SHORT.get(arguments[0], [])) == 0, arguments


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "(?:ba)?sh")], ids=page_name)
def test_the_other_commands_have_real_flags_and_configs(page, monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def parse_only(parser, arguments):
        options = parse(parser, arguments)
        cfg = getattr(options, "cfg", None) or ""
        if cfg.startswith(("configs/", "examples/")) or not cfg.endswith(".py"):
            find_config(cfg or "quickstart", ROOT)
        return argparse.Namespace(run=lambda _: None)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_only)
    for arguments in commands(page, "(?:ba)?sh"):
        assert main(arguments) == 0


def test_the_plugin_example_trains_and_keeps_the_contract(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/add-a-method.md").read_text(), re.DOTALL)
    for name, code in zip(("entropy.py", "my_config.py", "its_test.py"), blocks, strict=False):
        (tmp_path / name).write_text(code)
    try:
        result = train(tmp_path / "my_config.py", tmp_path / "run", seed=1, overrides="train total_steps 60")
        assert result.metrics["top1"] > 60
        runpy.run_path(str(tmp_path / "its_test.py"))["test_contract"]()
    finally:
        TRAINERS.module_dict.pop("EntropyMinimization", None)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    # In a process of its own, since other tests register plugins.
    listing = subprocess.run([sys.executable, "-m", "ssl_toolbox", "list", "--markdown"], capture_output=True)
    assert listing.stdout.decode() == (ROOT / "docs/reference.md").read_text(), "Run: make reference"


def test_the_readmes_plugin_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    try:
        exec(code, names := {})
        assert names["result"].metrics["top1"] > 70
    finally:
        TRAINERS.module_dict.pop("SelfTraining", None)


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\((docs/[\w/-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")}

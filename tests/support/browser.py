"""Chromium for the tests that need one."""

import os
import shutil

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


def chromium():
    """Its path. Without it a test is skipped, except in CI, where that would go unnoticed."""
    if path := shutil.which("chromium"):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")

"""The tests mirror the package, and share code only through `support` and `plugins`."""

import ast

import pytest
from support.paths import ROOT, TESTS

TEST_MODULES = sorted(TESTS.rglob("test_*.py"))


def imported_test_modules(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            names.update(".".join(paths).split("."))
    return names & {file.stem for file in TEST_MODULES}


def test_nothing_imports_a_test_module():
    imports = {file: imported_test_modules(file.read_text("utf-8")) for file in TESTS.rglob("*.py")}
    assert {file: names for file, names in imports.items() if names} == {}, "Move what they share to tests/support/"


@pytest.mark.parametrize(
    "source", ["import test_layout", "from test_layout import ROOT", "def late():\n from tests import test_layout"]
)
def test_such_an_import_is_found(source):
    assert imported_test_modules(source) == {"test_layout"}


def test_each_folder_of_tests_is_named_after_a_package():
    folders = {file.parent.relative_to(TESTS) for file in TEST_MODULES}
    assert {str(folder) for folder in folders if not (ROOT / "ssl_toolbox" / folder).is_dir()} == {"examples"}

"""Where the checkout keeps what the tests read."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
DOCS = ROOT / "docs"
EXAMPLES = ROOT / "examples"
FIXTURES = TESTS / "fixtures"
GOLDEN = TESTS / "golden"
CLOUDS_CONFIG = TESTS / "plugins" / "point_clouds_config.py"

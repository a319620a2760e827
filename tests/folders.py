"""Where the tests find the checkout, the public data, and what released versions stored."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
RUNS = ROOT / "tests/released/runs"
REGISTRIES = ROOT / "tests/released/registries"
MODELS = ROOT / "tests/released/models"

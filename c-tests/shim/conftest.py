"""These tests borrow the helpers of two other folders."""

import sys
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("nvidia", "packaging")]

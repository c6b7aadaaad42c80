"""Measures cukeep beside its peers. scripts/bench builds what this runs, and docs/performance.md has the method."""

"""Measures cukeep beside its peers. scripts/bench builds what this runs, and benches/README.md has the method."""

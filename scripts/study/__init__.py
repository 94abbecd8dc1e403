"""The published comparison: `make study` measures it, and docs/results.md is made from its rows."""

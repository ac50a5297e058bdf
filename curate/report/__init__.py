"""Describing a run to people: its card and report, and `preview`, `explain` and `query`."""

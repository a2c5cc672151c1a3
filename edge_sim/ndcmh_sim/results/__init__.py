"""Metrics computed from finished runs."""

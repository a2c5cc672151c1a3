"""Scenario files: their keys, units, presets and sweeps."""

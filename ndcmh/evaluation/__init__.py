"""Retrieval metrics, protocols, baselines and reports."""

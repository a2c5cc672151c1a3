"""An evaluation as tables, charts and files."""

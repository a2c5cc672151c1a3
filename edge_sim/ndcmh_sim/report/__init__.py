"""An outcome as text, tables, charts and files."""

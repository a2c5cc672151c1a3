"""The commands: each reads its options, calls the library or a workflow, and prints."""

"""The `ndcmh` command. Modules here import heavy libraries only inside their commands."""

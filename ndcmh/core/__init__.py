"""The plain values and small tools that every layer shares."""

"""The compiled discrete-event engine."""

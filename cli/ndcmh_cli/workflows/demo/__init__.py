"""The whole system on one data set, measured and shown on a page."""

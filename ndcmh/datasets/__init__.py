"""Reading data sets the way people keep them. `load.load_dataset` is the way in."""

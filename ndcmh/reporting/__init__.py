"""Tables, charts, HTML and CSV, for the evaluation and the simulator alike."""

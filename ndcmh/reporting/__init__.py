"""Tables, charts, HTML, CSV and LaTeX, for the evaluation and the simulator alike."""

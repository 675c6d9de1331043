"""One self-contained HTML file for a training run or an experiment."""

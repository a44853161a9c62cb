"""One evaluator for each task: its metrics, and the worst examples for the report."""

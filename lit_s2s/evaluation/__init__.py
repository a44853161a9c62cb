"""An evaluator for each task, the analysis of its errors, and the report."""

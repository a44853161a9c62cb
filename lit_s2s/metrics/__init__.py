"""torchmetrics classes. Their states are counts and sums, so any split over devices gives the same score."""

"""torchmetrics classes. Their states are sums, so any split over devices gives the same score."""

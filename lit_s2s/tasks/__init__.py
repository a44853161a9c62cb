"""One base LightningModule, and one short file for each task that picks its parts."""

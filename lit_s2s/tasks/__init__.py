"""One LightningModule for each task, beside the code that turns its records into tensors."""

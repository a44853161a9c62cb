"""The data module, and the loaders that give the same batches on any number of devices."""

"""A model behind HTTP. It needs torch only for a model that does."""

"""Teaching a small model what a model from `fit` knows."""

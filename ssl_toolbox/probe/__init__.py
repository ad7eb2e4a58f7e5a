"""Learning from feature vectors, in memory. `classifier.FeatureClassifier` is its front; it knows nothing of models."""

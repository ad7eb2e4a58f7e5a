"""Using a trained model: predicting, and exporting it."""

"""Face alignment, and the lists of landmarks, pairs and templates."""

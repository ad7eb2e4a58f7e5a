"""Checkpoints and the run folder: saving a run, and putting it back."""

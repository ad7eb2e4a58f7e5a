"""The parts of fit_quality.py."""

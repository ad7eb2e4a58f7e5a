"""Checks that refuse a run whose parts do not fit together, or that name a mistake in a plugin."""

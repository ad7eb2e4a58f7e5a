"""The cache of a frozen backbone's features, and filling it."""

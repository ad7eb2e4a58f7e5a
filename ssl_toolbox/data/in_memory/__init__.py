"""Data as people hold it in Python. Everything goes by position, and no class name is guessed."""

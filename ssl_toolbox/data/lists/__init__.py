"""Reading and writing lists, folders and review files."""

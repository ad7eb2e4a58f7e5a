"""Reading and writing label lists, class folders and review files."""

"""What the reports share. Each is one page that needs no other file and no script."""

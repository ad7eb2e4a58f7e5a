"""What a run says about itself: log lines, events and diagnostics. Nothing here changes the update."""

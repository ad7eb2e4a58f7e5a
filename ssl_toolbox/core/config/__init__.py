"""Reading, overriding and checking configs."""

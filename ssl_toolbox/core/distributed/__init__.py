"""Several processes: the launcher, the process group, collectives and sharded parameters."""

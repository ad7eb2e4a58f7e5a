"""The files that other tools write, each as the rows that a typed list would give."""

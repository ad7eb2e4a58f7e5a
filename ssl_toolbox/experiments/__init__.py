"""A researcher's commands: `train`, `test`, `compare`, `find-lr`, `dump`, `count` and `cache-teacher`."""

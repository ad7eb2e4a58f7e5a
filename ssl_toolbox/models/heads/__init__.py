"""Heads turn features into logits. Each is called as `head(features, labels=None)`; `weight` has a row per class."""

from ssl_toolbox.models.heads import adaptive, basic, margins, partial  # noqa: F401 (they register themselves)

"""The frozen teacher of distillation: a network, or a cache of its outputs."""

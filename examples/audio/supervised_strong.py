# The baseline on FixMatch's strong view, which tells what the augmentation alone is worth.
_base_ = "supervised.py"

data = dict(labeled_pipelines=[[dict(type="Distort", tempo=0.4, pitch=1.5, timbre=0.5, blank=0.25)]])

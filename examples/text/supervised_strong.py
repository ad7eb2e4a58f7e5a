# The baseline on FixMatch's strong view, which tells what the augmentation alone is worth.
_base_ = "supervised.py"

data = dict(labeled_pipelines=[[dict(type="DropTokens", tokens=0.5, dimensions=0.3)]])

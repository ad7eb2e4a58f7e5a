"""`fit --finetune`: FixMatch tunes a backbone, whose features then join the frozen ones."""

"""What algorithms share or take from a config: the contract, thresholds, selection, peers and terms."""

"""Face banks, and packing faces for training."""

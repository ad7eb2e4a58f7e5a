"""`fit`: from a collection of images to a model, the labels to fix and the images to label next."""

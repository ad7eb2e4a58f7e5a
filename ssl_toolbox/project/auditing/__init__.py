"""What is wrong with a data set: its labels in every split, its images, and its shortcuts."""

"""A practitioner's folder of images, answers and rounds. `project.Project` is what the commands work on."""

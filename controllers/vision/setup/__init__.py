"""Before tracking: printing, calibrating the cameras, and a preview."""

"""What the chart's hook Jobs, and the image's health check, run."""

"""Run the jobs from a command or from Python, on the workspace's own Dagster instance."""

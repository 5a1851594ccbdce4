"""The work behind each asset, as plain functions from results to results."""

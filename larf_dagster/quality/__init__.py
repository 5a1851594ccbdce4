"""Great Expectations suites, which become Dagster asset checks."""

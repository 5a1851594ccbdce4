"""The workspace on disk: a DuckDB ledger, its caches, and immutable artifacts."""

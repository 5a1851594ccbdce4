"""The language model: finding, loading, rendering for, reading from and generating with it."""

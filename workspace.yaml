load_from:
  - python_module: larf_dagster.definitions

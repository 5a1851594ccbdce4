load_from:
  - python_module:
      module_name: larf_dagster.definitions
      location_name: larf

from larf_dagster.cli import app

app(prog_name="larf")

"""Result objects, tables, plots and the report."""

"""Records in; text, tables, plots and the report out."""

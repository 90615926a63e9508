"""Tables with typed columns: Parquet, Arrow and Excel."""

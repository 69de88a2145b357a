"""The steps of the pipeline. Each takes a table with one row a document, and appends columns to it."""

"""All the SQL. An execution's rows are keyed by its id first, and a commit touches one execution."""

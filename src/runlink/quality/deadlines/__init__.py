"""Whether each dataset was ready, and good, by its deadlines."""

"""The pages. They render answers, and link to each other by relative URLs, so that any prefix works."""

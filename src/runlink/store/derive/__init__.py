"""Works out the rows that follow from events: runs, versions, edges and names."""

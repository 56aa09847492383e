"""What differs between warehouses. To add one, add an entry to `table.WAREHOUSES`.

Every task imports this package, so it uses only the cheap parts of the standard library.
"""

"""Marquez's read routes, in its shapes, so that scripts written for it work here."""

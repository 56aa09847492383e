"""Reads of the store, a module for each entity. They take and return names; keys stay inside."""

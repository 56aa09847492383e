"""Turns a warehouse's query log into events."""

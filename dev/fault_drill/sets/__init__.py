"""Sets of cases, each written by a model that had not seen the detection rules.

A set judges the rules fairly only on its first run, so judge new rules on a new `set_N.py`.
"""

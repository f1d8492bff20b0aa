"""Finds the files that can be imported, and reads each as tables of named columns."""

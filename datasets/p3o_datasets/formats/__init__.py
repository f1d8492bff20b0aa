"""Imports and exports other tools' formats.

An import is one pipeline. `readers.search` finds the files and gives each to a reader, which
yields `Table`s of named columns. `converting` makes episodes of them, cut where `splitting` says,
and `importing` adds those to a store.
"""

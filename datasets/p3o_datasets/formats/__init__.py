"""Imports and exports other tools' formats.

An import is one pipeline. `search` finds the files and gives each to a reader, which yields
`Table`s of named columns. `splitting` finds where their episodes end, and `importing` converts
frames and actions and adds the episodes to a store.
"""

# The hook uses the tools in .venv, so it agrees with CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: make lint
        entry: make lint
        language: system
        types: [python]
        pass_filenames: false

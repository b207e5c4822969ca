# The checks of `make lint`, from the .venv that it installs. Enable them with `pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
        require_serial: true
      # mypy and lint-imports check the whole package, since a change in one module can break another.
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(qnngp_pl/|pyproject\.toml$)
        pass_filenames: false
      - id: lint-imports
        name: lint-imports
        entry: .venv/bin/lint-imports
        language: system
        files: ^(qnngp_pl/|pyproject\.toml$)
        pass_filenames: false

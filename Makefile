PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test

demo: .venv/installed
	$(BIN)/visionkit demo

docs: .venv/installed-all
	$(BIN)/mkdocs serve

test: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/mkdocs build
	$(BIN)/pytest --numprocesses 2

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/installed-all: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev,onnx,openvino,optuna,slurm,video]'
	touch $@ .venv/installed

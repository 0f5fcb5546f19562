PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint wheel-check

demo: $(VENV)/.installed-verify
	$(BIN)/unonnx convert examples/tiny_transformer.onnx -o build/tiny_transformer --force --verify
	@echo "Now read build/tiny_transformer/model.py"

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: $(BIN)/uv
	$(BIN)/python .ci/check_install.py

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

# One stamp for each extra.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --editable ".[$*]"
	touch $@

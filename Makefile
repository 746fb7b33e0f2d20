# Needs Python 3.10 or newer and Node.js 20 or newer. Everything is installed into .venv and node_modules.
PYTHON ?= python3
JOBS ?= 2
BIN := .venv/bin
NODE_MODULES := node_modules/.package-lock.json

.PHONY: run test lint vsix

# Checks the examples, which have findings on purpose (exit code 1), then builds the extension and opens it on them.
run: .venv/installed $(NODE_MODULES)
	$(BIN)/rankwise check examples || [ $$? -eq 1 ]
	@vsix=$$($(BIN)/python -m tools.vsix) && if command -v code >/dev/null; then \
		code --install-extension "$$vsix" --force && code examples examples/accelerate_loop.py; \
	else \
		printf '\nBuilt %s\n' "$$vsix"; \
		echo 'There is no `code` on PATH. In VS Code, run "Extensions: Install from VSIX...", pick that file, and open examples/.'; \
	fi

test: .venv/installed-for-tests $(NODE_MODULES)
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadgroup --no-loadscope-reorder $(PYTEST_ARGS)

lint: .venv/installed-for-lint $(NODE_MODULES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	npm run --silent lint

# TARGET is linux-x64, linux-arm64, darwin-arm64 or win32-x64; by default this machine's.
vsix: .venv/installed $(NODE_MODULES)
	$(BIN)/python -m tools.vsix $(if $(TARGET),--target $(TARGET))

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 10) else "Python 3.10 or newer is needed: make PYTHON=/path/to/python")'
	$(PYTHON) -m venv .venv

.venv/installed-for-tests: EXTRAS := [dev,test-torch]
.venv/installed-for-lint: EXTRAS := [dev,lint]
.venv/installed .venv/installed-for-tests .venv/installed-for-lint: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.$(EXTRAS)'
	@$(BIN)/python -m compileall -q server
	@touch $@

$(NODE_MODULES): package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

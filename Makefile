PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint package

demo: $(INSTALLED)
	$(BIN)/pettingtimat train smacsim/3m --steps 150000 --out runs/demo --resume
	$(BIN)/pettingtimat eval runs/demo
	$(BIN)/pettingtimat watch runs/demo --gif runs/demo/battle.gif

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2

# mypy can't follow wrappers/ to pettingtimat.wrappers, so it reads a copy in the installed layout.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -R pettingtimat benchmarks build/typed/ && cp -R wrappers build/typed/pettingtimat/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache pettingtimat benchmarks

package: $(INSTALLED)
	.ci/check_package

$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

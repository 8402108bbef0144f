PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

GENERATOR := $(shell find core symbolic codegen templates -type f -not -name '*.pyc')
DRIVER := $(wildcard runtime/*.h runtime/*.pxi runtime/*.pyx) core/kernel.h setup.py pyproject.toml

.PHONY: demo test lint bench install clean

demo: install
	@printf '\nThe gradient of the matrix exponential, as symkern derives it:\n\n'
	@$(BIN)/symkern show expm --mode vjp
	@printf '\nIts compiled kernels, against mpmath at 50 digits:\n\n'
	@$(BIN)/symkern verify expm --dtype float32 --dtype float64 --summary
	@printf '\nTheir speed on this machine:\n\n'
	@$(BIN)/symkern bench expm --size n=4

test: install
	$(BIN)/python -m pytest -n auto --dist loadfile $(ARGS)

# mypy finds the folders under their installed names only through a tree of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/linked && mkdir -p build/linked/symkern
	ln -s $(addprefix ../../../,$(wildcard api/*) codegen core generated runtime symbolic templates) \
		build/linked/symkern
	cd build/linked && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml -p symkern

bench: install
	$(BIN)/python -m pip install --quiet --only-binary heyoka --editable '.[bench]'
	set -e; for name in speed tiny factorizations user_ops applications whole_models loops assembly exports \
		scaling overhead generation accuracy hard_points; do \
		$(BIN)/python benchmarks/$$name.py; echo; done

install: $(VENV)/.generated

$(VENV)/.installed: $(DRIVER)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@echo "Installing, and compiling the built-in ops. This takes a few minutes."
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@

$(VENV)/.generated: $(VENV)/.installed $(GENERATOR)
	$(BIN)/symkern build
	touch $@

clean:
	rm -rf $(VENV) build *.egg-info runtime/*.so generated/_kernels generated/_ops.json

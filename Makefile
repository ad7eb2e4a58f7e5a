PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
USB := build/usb
DATA ?= data
DEVICE ?= cuda

.PHONY: quickstart test gpu-check test-cuda lint benchmark reference

quickstart: $(INSTALLED)
	$(BIN)/python tools/train.py --cfg configs/quickstart.py

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

gpu-check: $(INSTALLED)
	$(BIN)/python tools/gpu_check.py --device $(DEVICE)

test-cuda: $(INSTALLED)
	$(BIN)/pytest --cuda tests/engine/test_cuda.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(INSTALLED)
	$(BIN)/ssl-toolbox list --markdown >docs/reference.md

benchmark: $(INSTALLED) $(USB)
	PYTHONPATH=$(USB) $(BIN)/python benchmarks/fixmatch_step.py $(DATA)

# USB gets a folder of its own, without its dependencies, so that both sides run on the same torch.
$(USB): | $(INSTALLED)
	-$(BIN)/python -m pip install --quiet --no-deps --target $@ semilearn==0.3.2

# mmengine imports yapf, whose first import writes a cache that a second process may read while it is still empty.
$(INSTALLED): setup.cfg pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -c 'import mmengine'
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench conformance install-check

# Each stamp records that .venv holds one set of extras, as of the current pyproject.toml.
.venv/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

demo: .venv/installed-demo
	$(BIN)/python scripts/demo.py

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks run --algos pcl a2c ppo --envs CartPole-v1 Acrobot-v1 Pendulum-v1 \
		--seeds 3 --budget 50000 --stop-when-solved --replace

conformance: .venv/installed-test
	$(BIN)/python scripts/sb3_conformance.py --quiet

install-check:
	PYTHON=$(PYTHON) bash scripts/install_check.sh

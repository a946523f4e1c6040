PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: install demo test lint lock gpu

install: $(READY)

$(READY): pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt -e .
	touch $@

demo: $(READY)
	$(BIN)/bp sweep optimizer.lr=0.001,0.003,0.01 'model.hidden=[64],[128,64]' model.activation=relu,tanh

# The tests start many processes, and each would compile the source again where Python may not write bytecode.
# Some of them mostly wait for Ray's autoscaler, so it takes three workers to keep two cores busy.
test: $(READY)
	$(BIN)/python -m compileall -q bp pipelines
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra cluster --extra onnx --extra s3 --extra dev pyproject.toml -o requirements.txt

# Secrets and the user for docker-compose.yml. An existing .env is left alone. The user is the owner of data/, and is
# never root.
.env:
	mkdir -p data
	if [ "$$(id -u)" = 0 ] && [ -O data ]; then chown "$${SUDO_UID:-1000}:$${SUDO_GID:-1000}" data; fi
	umask 077 && $(PYTHON) -c 'import os, secrets; \
		print(f"RAY_AUTH_TOKEN={secrets.token_hex(32)}\nPOSTGRES_PASSWORD={secrets.token_hex(24)}"); \
		data = os.stat("data"); print(f"BP_USER={data.st_uid}:{data.st_gid}")' > $@

# Needs a GPU, and in the current Python only CuPy, Numba, filelock, platformdirs, threadpoolctl, pytest and Hypothesis.
# PyTorch and JAX are timed if they are there.
gpu:
	$(PYTHON) -m pytest --confcutdir tests/gpu tests/gpu/test_engine.py --gpu
	$(PYTHON) -m benchmarks.gpu

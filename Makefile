PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
DEMO := checkpoints/demo
DATA ?= ../shared/data
MORE_DATA ?= $(DATA)
TESTS := $(addprefix $(DATA)/,separated-vocals neural-speech binaural-scenes radio-codecs sung-vowels) \
	$(addprefix $(MORE_DATA)/,generative-vocals tcd-voip)
RATINGS = $(shell echo $(TESTS:=/ratings.csv) | tr ' ' ,)
QUICK_TESTS := tests/io tests/ops tests/ear tests/report tests/study tests/encoding tests/test_numpy_peaq.py

# Modules are compiled as they are first imported, and each command would otherwise do that again.
unexport PYTHONDONTWRITEBYTECODE

define create_environment
@$(PYTHON) -c '' 2>/dev/null || { echo "$(PYTHON) is missing: install it, e.g. with 'uv python install $$(cat .python-version)', or pass PYTHON=..."; exit 1; }
$(PYTHON) -m venv $1
endef

.PHONY: demo test test-quick lint check-gpu refit

demo: .venv/.runnable $(DEMO)/masters
	$(BIN)/python -m launch.encode --masters=$(DEMO)/masters --output=$(DEMO)/coded \
		--codecs=mp3:96:128:160:192,opus:32:48:64:96
	$(BIN)/python -m launch.score --pairs=$(DEMO)/coded/pairs.csv --output=$(DEMO)/coded/scores.csv --overwrite
	$(BIN)/python -m launch.compare --scores=$(DEMO)/coded/scores.csv --report=$(DEMO)/report.html
	$(BIN)/python -m launch.train --variant=as_p --fold=5 --epochs=8
	@echo "Open $(DEMO)/report.html for the comparison of MP3 and Opus on synthesised audio."

$(DEMO)/masters: | .venv/.runnable
	$(BIN)/python -m launch.scenes --output=$@ --count=6 --mixes_only

test: lint
	$(BIN)/python -m pytest -n 3 --dist=loadfile --no-loadscope-reorder

test-quick: lint
	$(BIN)/python -m pytest -n 2 --dist=loadfile $(QUICK_TESTS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Compiles the commands' programs for an H100, and needs no GPU. ONLY is a pattern of their names.
check-gpu: .venv-cuda/.installed
	.venv-cuda/bin/python -m benchmarks.gpu --compile_only --only='$(ONLY)'

# The shipped models and the damage guard, from five listening tests in DATA and two in MORE_DATA.
refit: .venv/.installed
	for fit in mobile:mobile attention:attention ensemble:mushra; do \
		$(BIN)/python -m launch.fit --movs=$${fit%:*} --output=jaxpeaq/grading/shipped/$${fit#*:}.json --overwrite \
			--figures=checkpoints/refit --ratings=$(RATINGS) || exit; \
	done
	$(BIN)/python -m tools.fit_damage --ratings=$(RATINGS)

# Only a few of the modules that pip would compile are ever imported.
.venv/.installed: pyproject.toml
	$(call create_environment,.venv)
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev,torch,dev-torch]"
	touch $@ .venv/.runnable

# The demo needs no tool for development.
.venv/.runnable: pyproject.toml
	$(call create_environment,.venv)
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

# Apart from .venv, since JAX looks for a card at every start once the plugin is installed.
.venv-cuda/.installed: pyproject.toml
	$(call create_environment,.venv-cuda)
	.venv-cuda/bin/python -m pip install --quiet --no-compile --editable . "jax[cuda12-local]" nvidia-cuda-nvcc-cu12
	touch $@

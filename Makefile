PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-servers test-all lint bench messages

demo: $(VENV)/.has-demo
	$(BIN)/python manage.py migrate --verbosity 0
	$(BIN)/python manage.py seed --port $(PORT)
	$(BIN)/python manage.py runserver --noreload 127.0.0.1:$(PORT)

test: $(VENV)/.has-dev
	$(PYTEST) -m "not slow and not repeat"

# Needs the servers that .ci/run installs.
test-servers: $(VENV)/.has-dev $(VENV)/.has-servers
	TEST_DATABASE=postgresql $(PYTEST) -m "each_database and not slow and not live"
	TEST_DATABASE=mysql $(PYTEST) -m "each_database and not slow and not live"
	TEST_DATABASE=mariadb $(PYTEST) -m "each_database and not slow and not live" tests/db tests/rules tests/stores tests/stored_data
	$(PYTEST) -m "slow or repeat"

test-all: test test-servers

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run

bench: $(VENV)/.has-dev $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ONLY)

messages: $(VENV)/.has-dev
	cd django_ratelimit_plans && $(abspath $(BIN))/django-admin makemessages --all --no-location --no-obsolete --no-wrap
	cd django_ratelimit_plans && $(abspath $(BIN))/django-admin compilemessages
	cd example_project && $(abspath $(BIN))/django-admin makemessages --all --no-location --no-obsolete --no-wrap
	cd example_project && $(abspath $(BIN))/django-admin compilemessages

$(VENV)/.has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

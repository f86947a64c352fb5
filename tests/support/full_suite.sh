#!/bin/bash
# Usage: full_suite.sh [PYTEST-ARG...]     Runs every test, and then the serial ones on their own.

NO_TEST_MATCHED=5
pytest --numprocesses 2 --dist worksteal -m "not serial" "$@"
parallel=$?
pytest -m serial "$@"
serial=$?

# Arguments that pick tests may leave one of the two runs empty, but not both.
((parallel != NO_TEST_MATCHED)) || exit "$serial"
((serial != NO_TEST_MATCHED)) || exit "$parallel"
exit $((parallel || serial))

#!/bin/sh
# Brings the Census tables up to date, and prints nothing unless it fails, so mail means trouble.
# After one `make census`, add a line like this one with `crontab -e`:
#
#   17 6 * * 1  /path/to/ketl/examples/census/cron.sh
#
# cron passes on almost no environment, so put the CENSUS_* settings in census.env beside the Makefile.
set -eu
cd "$(dirname "$0")/../.."
if [ -f census.env ]; then
    set -a
    . ./census.env
    set +a
fi
exec "${KETL:-.venv/bin/ketl}" run examples/census/pipeline.py --quiet --timeout 2h "$@"

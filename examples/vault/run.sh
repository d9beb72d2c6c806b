#!/usr/bin/env bash
# Feeds a stage, a hub, a satellite and a reference table from a pipe, and deploys the model again halfway.
# Usage: [DFPIPE=program] run.sh NEW_WAREHOUSE
set -euo pipefail
here=$(dirname "$0")
warehouse=${1:?give a folder for the new warehouse}

dfpipe() { command "${DFPIPE:-dfpipe}" --warehouse "$warehouse" "$@"; }
deploy() { dfpipe generate "$here/model.toml" | dfpipe; }
load() { dfpipe generate "$here/model.toml" --loaders | dfpipe; }

dfpipe -f "$here/setup.sql" load signups "$here/monday.ndjson"
deploy
load # Takes the rows that each source had at the deployment,
load # and then what has changed since, such as the rows that the stage just got.

dfpipe load signups "$here/tuesday.ndjson"
dfpipe -c "UPDATE plans SET price = 6 WHERE plan = 'basic'; DELETE FROM plans WHERE plan = 'student'"
load

# New streams read every row again, and know nothing of this delete.
dfpipe -c "DELETE FROM plans WHERE plan = 'trial'"
deploy
load

dfpipe load signups "$here/wednesday.ndjson"
dfpipe -c "INSERT INTO plans VALUES ('team', 30)"
load

dfpipe -c "SELECT h.member, s.changed, s.city, s.plan, p.price
           FROM vault.rdv_hub_member h
           JOIN vault.rdv_sat_member s USING (member_key)
           LEFT JOIN vault.rdv_ref_plan p ON p.plan = s.plan
           ORDER BY 1, 2"

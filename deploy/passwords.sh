#!/bin/sh
# Add a random value to .env for each secret of docker-compose.yml that has none.
set -eu
cd "$(dirname "$0")/.."
touch .env
chmod 600 .env
# An editor may have left the last line unended.
[ -z "$(tail -c 1 .env)" ] || echo >> .env
for name in REDIS_PASSWORD OPERATOR_TOKEN PROMETHEUS_TOKEN GRAFANA_PASSWORD; do
    if ! grep -Eq "^(export )?$name *= *[^[:space:]]" .env; then
        secret=$(openssl rand -hex 24)
        echo "$name=$secret" >> .env
        echo "Wrote $name to $PWD/.env"
    fi
done

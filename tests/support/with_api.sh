#!/usr/bin/env bash
# Usage: with_api.sh VENV COMMAND...
# Installs PostgreSQL from conda-forge, starts stac-fastapi-pgstac from VENV on it, both on loopback, and runs
# COMMAND with the API's URL in STAC_TEST_API and the path of pypgstac in STAC_TEST_PYPGSTAC. Nothing is left behind.
set -euo pipefail
api_bin=$1/bin
shift

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "This test installs PostgreSQL with micromamba, mamba or conda, and none is on the PATH." >&2
    exit 1
}
work=$(mktemp -d)
api_pid=

postgres_tool() {
    local tool=$work/postgres/bin/$1
    shift
    # PostgreSQL refuses to run as root.
    if [ "$(id -u)" = 0 ]; then (cd "$work" && runuser -u nobody -- "$tool" "$@"); else "$tool" "$@"; fi
}

finish() {
    if [ -n "$api_pid" ]; then kill "$api_pid" && wait "$api_pid" || true; fi
    if [ -f "$work/data/postmaster.pid" ]; then postgres_tool pg_ctl stop -s -m immediate -D "$work/data"; fi
    rm -rf "$work"
}
trap finish EXIT

free_port() {
    "$api_bin/python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

"$conda" create --quiet --yes --prefix "$work/postgres" --channel conda-forge postgresql postgis
mkdir "$work/data"
if [ "$(id -u)" = 0 ]; then chmod 755 "$work" && chown nobody "$work/data"; fi

export PGHOST=127.0.0.1 PGUSER=stac PGPASSWORD=stac PGDATABASE=postgres
PGPORT=$(free_port)
export PGPORT
echo "$PGPASSWORD" >"$work/password"
postgres_tool initdb --no-sync --no-instructions --auth=scram-sha-256 --pwfile="$work/password" \
    --locale=C --encoding=UTF8 -U "$PGUSER" -D "$work/data" >/dev/null
postgres_tool pg_ctl start -s -w -D "$work/data" -l "$work/data/log" \
    -o "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
STAC_TEST_PYPGSTAC=$(cd "$api_bin" && pwd)/pypgstac
export STAC_TEST_PYPGSTAC
"$STAC_TEST_PYPGSTAC" migrate

port=$(free_port)
export STAC_TEST_API=http://127.0.0.1:$port
ENABLE_TRANSACTIONS_EXTENSIONS=true "$api_bin/uvicorn" --factory stac_fastapi.pgstac.app:create_app \
    --host 127.0.0.1 --port "$port" --log-level warning &
api_pid=$!
for _ in $(seq 120); do
    if (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; then
        "$@"
        exit
    fi
    sleep 0.5
done
echo "The STAC API did not start." >&2
exit 1

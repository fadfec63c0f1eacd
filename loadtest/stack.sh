# shellcheck shell=bash
# `start_stack ARGS...` runs `seckill dev ARGS` in a scratch folder until the script ends, and
# exports its settings. `$seckill` is the binary and `$scratch` the folder.

# shellcheck source=scripts/provide.sh
source scripts/provide.sh

scratch=$(mktemp -d)
stack_pid=
trap '[[ -z $stack_pid ]] || { kill "$stack_pid" && wait "$stack_pid"; }; rm -rf "$scratch"' EXIT

provide_seckill

start_stack() {
    provide_servers
    "$seckill" dev --dir "$scratch/stack" --port "${PORT:-9080}" "$@" >"$scratch/dev.log" 2>&1 &
    stack_pid=$!
    until [[ -e $scratch/stack/env ]]; do
        kill -0 "$stack_pid" 2>/dev/null || {
            cat "$scratch/dev.log" >&2
            stack_pid=
            exit 1
        }
        sleep 0.2
    done
    set -a
    # shellcheck source=/dev/null
    source "$scratch/stack/env"
    set +a
}

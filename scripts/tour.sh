#!/usr/bin/env bash
# Starts Shiftboss in .home, shows it at work, and keeps it up until Ctrl-C. `make run` calls this.
set -euo pipefail
cd "$(dirname "$0")/.."
export SHIFTBOSS_HOME=$PWD/.home
unset SHIFTBOSS_TOKEN # It would belong to another home.

announce() {
  local line='$' word
  for word; do
    if [[ $word == *' '* ]]; then line+=" '$word'"; else line+=" $word"; fi
  done
  printf '\n%s\n' "$line"
}

show() {
  announce "$@"
  "$@"
}

queue() {
  local command=(shiftboss run -a shell -t "$@")
  announce "${command[@]}"
  tasks+=("$("${command[@]}")")
  echo "${tasks[${#tasks[@]} - 1]}"
}

# Prints the usual port, or 0 (any free one) if that is taken.
port() {
  python - "$1" <<'END'
import socket, sys
try:
    socket.create_server(("127.0.0.1", int(sys.argv[1]))).close()
    print(sys.argv[1])
except OSError:
    print(0)
END
}

address() {
  python -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1" \
    <"$SHIFTBOSS_HOME/endpoints.json"
}

stop() {
  trap '' INT TERM HUP PIPE # A second Ctrl-C must not cut this short.
  shiftboss down --force
}

mkdir -p "$SHIFTBOSS_HOME"
[[ -e $SHIFTBOSS_HOME/config.toml ]] || cat >"$SHIFTBOSS_HOME/config.toml" <<'END'
[load]
enabled = false # So that the tour starts at once, even on a busy machine.

[machine]
max_running = 1 # So that you see a task wait.
END
show cat .home/config.toml

trap stop EXIT
trap 'exit 0' INT TERM HUP
if shiftboss ps >/dev/null 2>&1; then
  show shiftboss down --force # An earlier tour was killed, or is still open.
fi
show shiftboss up -d --port "$(port 7420)" --http-port "$(port 7421)"

tasks=()
queue "Compile the source" 'python -m compileall -q services gateway && sleep 3 && echo Compiled.'
queue "Count the lines" 'wc -l protos/shiftboss/*/v1/*.proto'
queue "List the watches" 'grep -rh "rpc Watch" protos/shiftboss'
show shiftboss ps
show shiftboss wait "${tasks[@]}"
show shiftboss logs -f "${tasks[1]}"
show shiftboss logs -f "${tasks[2]}"
show shiftboss find WatchTasks
show shiftboss load

if command -v git >/dev/null; then
  # A repository of the tour's own, so that nothing is merged into yours.
  if [[ ! -d .home/demo/.git ]]; then
    git -c init.defaultBranch=main init -q .home/demo
    git -C .home/demo config user.name Tour
    git -C .home/demo config user.email tour@example.com
    git -C .home/demo commit -q --allow-empty --no-gpg-sign --no-verify -m Begin
  fi
  queue "Greet the reader" -C .home/demo --worktree 'echo Hello. >> README && echo Greeted.'
  show shiftboss wait "${tasks[3]}"
  show shiftboss review
  PAGER=cat show shiftboss diff "${tasks[3]}"
  show shiftboss merge "${tasks[3]}"
fi

cat <<END

Shiftboss is up at $(address http) (HTTP) and $(address grpc) (gRPC).
Its API is described at $(address http)/openapi.json. To use it from another terminal:

  export SHIFTBOSS_HOME=$(printf %q "$SHIFTBOSS_HOME") PATH=$(printf %q "$PWD")/.venv/bin:\$PATH
  shiftboss ps --all

Ctrl-C stops it.
END
up=$(<"$SHIFTBOSS_HOME/endpoints.json")
while [[ $(cat "$SHIFTBOSS_HOME/endpoints.json" 2>/dev/null) == "$up" ]]; do sleep 1; done
trap - EXIT # Someone else stopped the tour's instance, so leave what runs there now alone.
echo "Shiftboss was stopped from elsewhere."

# Usage: bash deed.sh KEY LINES [stray] [edit] [fail]
#
# The work of every task. It records what it really does in the history, which no full disk reaches.
key=$1 lines=$2
did() {
  printf '{"is": "deed", "key": "%s", "run": "%s", "what": "%s"}\n' \
    "$key" "$SHIFTBOSS_RUN_ID" "$1" >>"$CHAOS_HISTORY"
}

did began
if [[ $* == *stray* ]]; then setsid sleep 86400 >/dev/null 2>&1 & fi
if [[ $* == *edit* ]]; then echo "$key" >"$key.txt" && did edited; fi
for ((line = 1; line <= lines; line++)); do
  sleep 0.2
  echo "$key line $line"
  did printed
done
did ended
[[ $* != *fail* ]]

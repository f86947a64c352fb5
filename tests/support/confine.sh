#!/bin/bash
# Usage: confine.sh COMMAND [ARG...]     (as root, in the checkout; exits with COMMAND's status)
#
# Runs the slow tests where no fault of theirs can take the machine down. They kill processes, fill
# disks and start real agents, so COMMAND gets:
# - a process session and a PID namespace of its own, which no signal can leave;
# - at most half of the machine's memory, no swap, and a limited number of processes;
# - a /tmp and a /var/tmp of a fixed size, which are thrown away at the end.
set -euo pipefail

MAX_PROCESSES=8192
DISK_SIZE=16G
max_memory_bytes=$(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE) / 2))
self=$(realpath "${BASH_SOURCE[0]}")

if [[ ${1-} != --inside ]]; then
  [[ $# -gt 0 && $EUID == 0 ]] || { echo "The slow tests need root on Linux; use sudo." >&2; exit 2; }
  box=("${self%/*}/box.sh" --keep-network setsid --wait "$self" --inside "$@")
  # With only cgroup version 2, it takes systemd to give a new group its limits.
  [[ ! -e /sys/fs/cgroup/cgroup.controllers ]] ||
    exec systemd-run --quiet --scope --property={Delegate=yes,OOMPolicy=continue,MemorySwapMax=0} \
      --property={MemoryMax=$max_memory_bytes,TasksMax=$MAX_PROCESSES} "${box[@]}"
  exec "${box[@]}"
fi
shift

# The box shows its own cgroups as the roots.
if [[ -d /sys/fs/cgroup/memory ]]; then
  echo "$max_memory_bytes" >/sys/fs/cgroup/memory/memory.limit_in_bytes
  echo 0 >/sys/fs/cgroup/memory/memory.swappiness
  echo "$MAX_PROCESSES" >/sys/fs/cgroup/pids/pids.max
fi

# Some tests mount /proc in a user namespace. The kernel allows that only while one /proc has
# nothing mounted over it, and the box has made parts of its own read-only.
mkdir /run/proc
mount -t proc proc /run/proc

# A real file system, since the files of a tmpfs would count as the memory of the task under test.
# The image is sparse, and its space comes back once the box has gone.
mkdir -p .cache /run/disk
image=$(mktemp .cache/test-disk.XXXXXX)
truncate --size "$DISK_SIZE" "$image"
mkfs.ext4 -q -O ^has_journal "$image"
mount -o loop,discard "$image" /run/disk
rm "$image"
for folder in /tmp /var/tmp; do
  install -d -m 1777 "/run/disk$folder"
  if [[ $PWD == "$folder"/* ]]; then # Keep the checkout visible under the new mount.
    mkdir -p "/run/disk$PWD"
    mount --rbind "$PWD" "/run/disk$PWD"
  fi
  mount --rbind "/run/disk$folder" "$folder"
done

export TMPDIR=/tmp TESTS_CONFINED=1
exec "$@"

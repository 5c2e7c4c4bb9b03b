#!/usr/bin/env bash
# Switches the machines of `cluster.sh --three-nodes` on and off, and pulls their cables.
# Usage: machine.sh start|kill|unplug|plug NUMBER, where NUMBER is 1, 2 or 3. `machine.sh clean` removes their cgroups.
#
# A machine is a set of network, mount, process and cgroup namespaces. Its address is 192.0.2.1NUMBER, on the bridge
# `nodes`. It keeps its images when it is killed. With cgroups v1 it gets a subtree below the caller's own cgroups, so
# that its pods have real cgroups and still count against the caller's limits. With v2 its pods have none.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd)
number=${2:-} name=node-${2:-}

# Prints each cgroup v1 hierarchy's controllers, its mount point, and the folder in it for this cluster's cgroups.
hierarchies() {
  local controllers own mounted
  while IFS=: read -r _ controllers own; do
    mounted=/sys/fs/cgroup/${controllers#name=}
    [ -z "$controllers" ] || [ ! -w "$mounted$own" ] || echo "$controllers $mounted $mounted${own%/}/preheat-${PREHEAT_CLUSTER##*.}"
  done </proc/self/cgroup
}

enter_cgroups() {
  local controllers folder group
  while read -r controllers _ folder; do
    for group in "$folder" "$folder/$name"; do
      mkdir -p "$group"
      [ "$controllers" != cpuset ] || cp "$group"/../cpuset.{cpus,mems} "$group"
    done
    echo $$ >"$group/cgroup.procs"
  done <<<"$1"
}

# Mounting a hierarchy again, inside the cgroup namespace, shows only the machine's subtree.
mount_cgroups() {
  local controllers mounted
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers mounted _; do
    mkdir "$mounted"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$mounted"
  done <<<"$1"
}

boot() {
  local other
  "$scripts/node.sh" hide-host
  [ -z "$1" ] || { mount_cgroups "$1" && export NODE_HAS_CGROUPS=true; }
  ip link set lo up
  ip address add "192.0.2.1$number/24" dev eth0
  ip link set eth0 up
  ip route add default via 192.0.2.1
  for other in 1 2 3; do
    ((other == number)) || ip route add "203.0.113.$((64 * other))/26" via "192.0.2.1$other"
  done
  "$scripts/node.sh" proxy "$name" &
  "$scripts/node.sh" node "$name" "192.0.2.1$number" "203.0.113.$((64 * number))/26"
}

case $1 in
  start)
    ip netns add "$name"
    ip link add "$name" master nodes up type veth peer eth0 address "02:00:00:00:00:1$number" netns "$name"
    "$0" power-on "$number" </dev/null >>"$PREHEAT_CLUSTER/$name.log" 2>&1 &
    echo $! >"$PREHEAT_CLUSTER/$name.pid"
    ;;
  power-on)
    found=$(hierarchies)
    [ -z "$found" ] || enter_cgroups "$found"
    exec nsenter --net="/run/netns/$name" unshare --mount --pid --cgroup --fork --kill-child --mount-proc \
      "$0" boot "$number" "$found"
    ;;
  boot) boot "$3" ;;
  # The cable goes first, because a machine that loses its power does not close its connections.
  kill)
    ip link delete "$name"
    kill -KILL "$(cat "$PREHEAT_CLUSTER/$name.pid")"
    ip netns delete "$name"
    ;;
  unplug) ip link set "$name" nomaster ;;
  plug) ip link set "$name" master nodes ;;
  clean)
    hierarchies | while read -r _ _ folder; do [ ! -d "$folder" ] || find "$folder" -depth -type d -delete; done
    ;;
  *) echo "machine.sh: expected start, kill, unplug, plug or clean, found '$1'" >&2 && exit 2 ;;
esac

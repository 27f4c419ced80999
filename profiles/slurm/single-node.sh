#!/usr/bin/env bash
# Starts or stops a Slurm from Debian's packages, on the loopback address: sudo single-node.sh [start|stop]
# The default partition, main, has one node. In the partition pair, this machine also plays a second one.
set -euo pipefail
# The executor drops SLURM_CONF before its inner srun, so the configuration has to stand at the default path.
conf=/etc/slurm/slurm.conf
state=/var/spool/benchlib-slurm
fail() { echo "$1" >&2; exit 2; }

[ "$(id -u)" = 0 ] || fail "this starts system daemons; run it with sudo"
[ ! -e $conf ] || grep -qx ClusterName=benchlib $conf || fail "$conf belongs to another cluster; use that one"

stop() {
    [ ! -e $state/slurmctld.pid ] || scancel --partition=main,pair || true
    for daemon in slurmd-first slurmd-second slurmd slurmctld munged; do
        start-stop-daemon --stop --quiet --oknodo --retry 10 --name ${daemon%-*} --pidfile $state/$daemon.pid
    done
    rm -rf $state $conf
}

start() {
    local packages=(munge slurmctld slurmd slurm-client)
    if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
    fi
    stop
    install -d -m 755 $state $state/jobs $state/first $state/second
    local hardware
    hardware="$(slurmd -C | head -n 1 | cut -d " " -f 2-) NodeHostname=$(hostname -s) NodeAddr=127.0.0.1"
    (umask 077 && head -c 128 /dev/urandom >$state/munge.key)
    cat >$conf <<CONF
ClusterName=benchlib
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge.socket
SlurmUser=root
StateSaveLocation=$state/jobs
SlurmdSpoolDir=$state/%n
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd-%n.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
ReturnToService=2
NodeName=first Port=6818 $hardware
NodeName=second Port=6819 $hardware
PartitionName=main Nodes=first Default=YES MaxTime=INFINITE State=UP
PartitionName=pair Nodes=ALL MaxTime=INFINITE State=UP
CONF
    munged --key-file=$state/munge.key --socket=$state/munge.socket --pid-file=$state/munged.pid \
        --log-file=$state/munged.log --seed-file=$state/munged.seed
    slurmctld
    slurmd -N first
    slurmd -N second
    for _ in $(seq 60); do
        [ "$(sinfo --noheader --partition=pair --format=%t)" != idle ] || { sinfo; return; }
        sleep 0.5
    done
    fail "the nodes did not come up; see the logs in $state"
}

case "${1:-start}" in
    start | stop) "${1:-start}" ;;
    *) fail "unknown command $1; choose start or stop" ;;
esac

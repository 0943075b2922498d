#!/bin/bash
# Starts or stops a Slurm cluster of this one machine, from Debian's slurm-wlm and munge.
#
#   sudo tests/slurm/cluster.sh start /tmp/cluster     # then: export SLURM_CONF=/tmp/cluster/slurm.conf
#   sudo tests/slurm/cluster.sh stop /tmp/cluster
#
# It listens on the loopback interface only, at SLURM_PORT (16817) and the port after it, and keeps its
# key, state and logs in the folder. It leaves any other Slurm or munge on the machine alone.
set -euo pipefail
[[ $# == 2 && $1 =~ ^(start|stop)$ ]] || { echo "Usage: $0 start|stop FOLDER" >&2; exit 2; }
folder=$(realpath -m "$2")
port=${SLURM_PORT:-16817}
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin

is_running() { # The id in a file from before a reboot may now be another program's.
    [[ -s $folder/$1.pid ]] && grep -qsF "$folder/" "/proc/$(<"$folder/$1.pid")/cmdline"
}

stop() {
    if is_running slurmctld; then
        squeue --noheader --format %i | xargs -r scancel || true
        for _ in {1..60}; do [[ -n $(squeue --noheader) ]] && sleep 1 || break; done
    fi
    for daemon in slurmd slurmctld munged; do
        is_running $daemon || continue
        kill "$(<"$folder/$daemon.pid")"
        for _ in {1..100}; do is_running $daemon && sleep 0.2 || break; done
    done
}

start() {
    for program in munged slurmctld slurmd; do
        command -v $program >/dev/null || { echo "No $program: apt install slurm-wlm munge" >&2; exit 1; }
    done
    if is_running slurmctld; then echo "A cluster is already running in $folder." >&2; exit 1; fi
    mkdir -p "$folder"/{state,spool}
    (umask 077; head -c 128 /dev/urandom >"$folder/munge.key")
    cat >"$SLURM_CONF" <<CONF
ClusterName=plait
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
# A requeued job waits for its credential to expire.
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(env -u OMP_NUM_THREADS nproc) RealMemory=$(awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo)
PartitionName=main Nodes=localhost Default=YES PriorityTier=1
# A job in this partition pre-empts those in the other.
PartitionName=urgent Nodes=localhost PriorityTier=2 PreemptMode=OFF
CONF
    trap stop EXIT
    # munged objects to a folder under /tmp unless it is forced.
    munged --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
        --pid-file "$folder/munged.pid" --log-file "$folder/munged.log" --seed-file "$folder/munge.seed"
    slurmctld -c -f "$SLURM_CONF"
    slurmd -N localhost -f "$SLURM_CONF"
    for _ in {1..60}; do
        if [[ $(sinfo --noheader --partition main --format %t 2>/dev/null) == idle ]]; then
            trap - EXIT
            echo "export SLURM_CONF=$SLURM_CONF"
            return
        fi
        sleep 0.5
    done
    echo "The node did not come up. See the logs in $folder." >&2
    exit 1
}

$1

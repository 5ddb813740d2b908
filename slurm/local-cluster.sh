#!/usr/bin/env bash
# A throw-away Slurm cluster with two nodes on loopback, for the tests and for trying things out.
# It needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
#
#   eval "$(slurm/local-cluster.sh up)"
#   slurm/local-cluster.sh down
#
# A job in the partition "high" preempts those in "low" at once, and those in "grace" after 20 s.
# Only root sees the partition "hidden". Each node has two GPUs of the type "fake", which can be
# asked for, but compute nothing.
set -euo pipefail

home=${RLPIPE_SLURM_DIR:-/tmp/rlpipe-slurm}
port=${RLPIPE_SLURM_PORT:-16817}  # and the two after it
export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin

fail() { echo "local-cluster: $1" >&2; exit 1; }

retry() {  # for up to a minute
    for _ in $(seq 300); do "$@" && return; sleep 0.2; done
    return 1
}

# A pid file may be stale, so the process must also name this cluster's folder.
runs() { [[ -s $home/$1.pid ]] && grep -qsaF "$home/" "/proc/$(<"$home/$1.pid")/cmdline"; }
ended() { ! runs "$1"; }
queue_is_empty() { [[ -z $(squeue --noheader) ]]; }
nodes_answer() { [[ $(sinfo -h -N -p low -t idle,mix,alloc 2>/dev/null | wc -l) == 2 ]]; }

configure() {
    cat <<CONF
ClusterName=rlpipe
SlurmUser=root
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
# cred_expire is also how long a requeued job waits.
AuthInfo=socket=$home/munge.socket,cred_expire=10
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool-%n
SlurmctldPidFile=$home/controller.pid
SlurmctldLogFile=$home/controller.log
SlurmdPidFile=$home/%n.pid
SlurmdLogFile=$home/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
MinJobAge=3600
GresTypes=gpu
NodeName=DEFAULT CPUs=4 RealMemory=65536 Gres=gpu:fake:2
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((port + 1))
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((port + 2))
PartitionName=low Nodes=ALL PriorityTier=1 Default=YES
PartitionName=grace Nodes=ALL PriorityTier=1 GraceTime=20
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
PartitionName=hidden Nodes=ALL PriorityTier=1 Hidden=YES
CONF
}

up() {
    [[ $EUID == 0 ]] || fail "run this as root"
    # Slurm listens on whatever the host's name resolves to.
    getent ahostsv4 "$(hostname)" | head -n 1 | grep -q '^127\.0\.0\.1 ' ||
        fail "map $(hostname) to 127.0.0.1 in /etc/hosts, so that Slurm stays on loopback"
    mkdir -p "$home"
    [[ -O $home ]] || fail "$home belongs to another user; set RLPIPE_SLURM_DIR"
    mkdir -p "$home"/{state,spool-node1,spool-node2}
    [[ -e $home/munge.key ]] || mungekey --keyfile "$home/munge.key"
    runs munge || munged --origin 127.0.0.1 --key-file "$home/munge.key" \
        --socket "$home/munge.socket" --pid-file "$home/munge.pid" \
        --log-file "$home/munge.log" --seed-file "$home/munge.seed"
    printf 'Name=gpu Type=fake File=%s\n' /dev/zero /dev/full >"$home/gres.conf"
    runs controller || { configure >"$SLURM_CONF"; slurmctld -c -f "$SLURM_CONF"; }
    for node in node1 node2; do runs $node || slurmd -c -N $node -f "$SLURM_CONF"; done
    retry nodes_answer || fail "the nodes did not come up; see $home/*.log"
    printf 'export SLURM_CONF=%q RLPIPE_TEST_SLURM=1\n' "$SLURM_CONF"
}

down() {
    if runs controller; then
        scancel --me
        retry queue_is_empty || echo "local-cluster: some jobs are still running" >&2
    fi
    for daemon in node1 node2 controller munge; do
        if runs $daemon; then
            kill "$(<"$home/$daemon.pid")"
            retry ended $daemon || fail "$daemon did not stop"
        fi
    done
}

case ${1:-} in
    up) up ;;
    down) down ;;
    *) fail "usage: $0 up|down" ;;
esac

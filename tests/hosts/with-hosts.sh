#!/usr/bin/env bash
# Usage: tests/hosts/with-hosts.sh COMMAND...
#
# Runs the command on a login host beside two more hosts, node1 (10.77.0.1) and node2 (10.77.0.2), which
# it reaches by `ssh -F $HOSTS_SSH_CONFIG` and through Slurm (`sbatch`, `srun`). All live in a private
# network with no way out, and end with the command. Several copies can run at once.
#
# Each node has its own name, address, home and /tmp; the rest of the disk is common. As on stock Debian,
# its own name resolves there to 127.0.1.1. $HOSTS_SHARED is a scratch folder for all.
#
#   HOSTS_KEEP  folders, separated by colons, that the nodes must see even if they lie in /tmp
#
# Needs root. It installs Debian's packages for SSH and Slurm if they are missing; `--install` does only that.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 COMMAND..." >&2; exit 2; }

# Being PID 1 is no proof of a private network: so is the first command of any container.
if [ $$ != 1 ] || [ "$1" != --inside ]; then
    if ! hash ip ssh sshd munged slurmctld slurmd sbatch 2>/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 \
            iproute2 openssh-client openssh-server munge slurmctld slurmd slurm-client >/dev/null
    fi
    [ "$1" != --install ] || exit 0
    # unshare ignores TERM while it waits. Killing it ends the namespace.
    trap 'kill -KILL $!; wait; exit 130' INT TERM HUP
    unshare --net --mount --uts --pid --fork --mount-proc --kill-child bash "$0" --inside "$@" <&0 &
    wait $!
    exit
fi
shift

# Everything is kept in a /run that only this namespace sees.
mount -t tmpfs -o mode=755 tmpfs /run
state=/run/hosts
unset "${!SLURM_@}" "${!SBATCH_@}" "${!SQUEUE_@}" SSH_AUTH_SOCK
export HOSTS_SHARED=$state/shared SLURM_CONF=$state/slurm.conf HOSTS_SSH_CONFIG=$state/ssh_config
mkdir -p "$HOSTS_SHARED" "$state/slurmctld" /run/sshd /run/munge
IFS=: read -ra kept <<< "${HOSTS_KEEP:-}"
for folder in "${kept[@]}"; do
    mkdir -p "$state/kept$folder"
    mount --bind "$folder" "$state/kept$folder"
done

hostname login
printf '%s\n' '127.0.0.1 localhost' '10.77.0.100 login' '10.77.0.1 node1' '10.77.0.2 node2' > "$state/hosts"
mount --bind "$state/hosts" /etc/hosts
# With no name server to wait for, an unknown name fails at once.
echo 'hosts: files' > "$state/nsswitch.conf"
mount --bind "$state/nsswitch.conf" /etc/nsswitch.conf
ip link set lo up
ip link add lan type bridge
ip address add 10.77.0.100/24 dev lan
ip link set lan up

ssh-keygen -q -t ed25519 -N '' -f "$state/host_key"
ssh-keygen -q -t ed25519 -N '' -f "$state/user_key"
echo "node1,node2,10.77.0.1,10.77.0.2 $(cat "$state/host_key.pub")" > "$state/known_hosts"
cat > "$HOSTS_SSH_CONFIG" <<END
IdentityFile $state/user_key
IdentitiesOnly yes
UserKnownHostsFile $state/known_hosts
GlobalKnownHostsFile /dev/null
END
cat > "$state/sshd_config" <<END
MaxStartups 4
HostKey $state/host_key
AuthorizedKeysFile $state/user_key.pub
PasswordAuthentication no
PermitUserRC no
SetEnv HOME=/tmp/home SLURM_CONF=$SLURM_CONF
UsePAM no
PidFile none
END

mungekey --create --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --log-file "$state/munge.log" --seed-file "$state/munge.seed"
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$state/slurmctld
SlurmctldLogFile=$state/slurmctld.log
SlurmdSpoolDir=/tmp/slurmd
SlurmdPidFile=/tmp/slurmd.pid
SlurmdLogFile=$state/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,bf_interval=2,sched_interval=2
ReturnToService=2
GresTypes=gpu
NodeName=node1 NodeAddr=10.77.0.1 CPUs=8 RealMemory=16000 Gres=gpu:2
NodeName=node2 NodeAddr=10.77.0.2 CPUs=8 RealMemory=16000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=short Nodes=ALL MaxTime=10 State=UP
PartitionName=urgent Nodes=ALL PriorityTier=10 State=UP
END
# GPUs to be assigned, but never used.
echo 'Name=gpu File=/dev/full,/dev/zero Flags=nvidia_gpu_env' > "$state/gres.conf"
slurmctld

for n in 1 2; do
    ip netns add node$n
    ip link add to-node$n type veth peer name eth0 netns node$n
    ip link set to-node$n master lan up
    ip -n node$n address add 10.77.0.$n/24 dev eth0
    ip -n node$n link set eth0 up
    ip -n node$n link set lo up
    sed "s/.* node$n\$/127.0.1.1 node$n/" "$state/hosts" > "$state/hosts-node$n"
    # shellcheck disable=SC2016
    nsenter --net=/run/netns/node$n unshare --mount --uts bash -ec '
        state=$1 name=$2
        shift 2
        hostname "$name"
        cd /
        mount --bind "$state/hosts-$name" /etc/hosts
        mount -t tmpfs tmpfs /tmp
        mkdir /tmp/home
        for folder; do
            mkdir -p "$folder"
            mount --bind "$state/kept$folder" "$folder"
        done
        /usr/sbin/sshd -f "$state/sshd_config" -E "$state/sshd-$name.log"
        slurmd' - "$state" node$n "${kept[@]}"
done

for _ in $(seq 600); do
    [ "$(sinfo --noheader --partition=main --states=idle --format=%D 2>/dev/null)" != 2 ] || { "$@"; exit; }
    sleep 0.1
done
tail "$state"/slurm*.log >&2
exit 1

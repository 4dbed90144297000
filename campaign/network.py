"""Hosts with their own names and networks, which share the campaign's files and processes.

Each host has two links. One goes to a switch that connects the hosts. The other goes only to the
labs, which listen on the campaign's own loopback.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .system import PATH, CampaignError, run

# scripts/campaign makes this bridge, with this address.
LABS_BRIDGE, LABS_ADDRESS = "labs", "10.98.0.254"


class Host:
    def __init__(self, name: str, number: int) -> None:
        self.name = name
        self.address = f"10.99.0.{number}"
        self.address_for_labs = f"10.98.0.{number}"
        # This process keeps the namespaces until the campaign ends.
        start = f"hostname {name} && ip link set lo up && echo && exec cat"
        self.keeper = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", start],
            env={"PATH": PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not (self.keeper.stdout and self.keeper.stdout.readline()):
            raise CampaignError(f"the host {name} cannot be made")
        # The words with which root runs a command on the host.
        self.enter = ["/usr/bin/nsenter", f"--target={self.keeper.pid}", "--net", "--uts"]

    def ip(self, *lines: str) -> None:
        for line in lines:
            run([*self.enter, "ip", *line.split()])


class Network:
    def __init__(self, hosts_file: Path) -> None:
        self.hosts_file = hosts_file
        self.hosts: list[Host] = []
        self.switch = Host("switch", 0)
        self.switch.ip("link add br0 up type bridge")
        run(["sysctl", f"net.ipv4.conf.{LABS_BRIDGE}.route_localnet=1"])

    def add(self, name: str) -> Host:
        host = Host(name, len(self.hosts) + 1)
        self.hosts.append(host)
        peer = f"type veth peer name eth0 netns {host.keeper.pid}"
        self.switch.ip(f"link add to-{name} master br0 up {peer}")
        host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
        return host

    def connect_to_labs(self, host: Host) -> None:
        """Routes the host's loopback addresses to the labs.

        A relay would accept a connection to a controller that is down, which Slurm's commands
        treat otherwise than a refusal.
        """
        peer = f"type veth peer name eth1 netns {host.keeper.pid}"
        run(f"ip link add to-{host.name} master {LABS_BRIDGE} up {peer}".split())
        run([*host.enter, "sysctl", "net.ipv4.conf.eth1.route_localnet=1"])
        host.ip(
            "address delete 127.0.0.1/8 dev lo",
            f"address add {host.address_for_labs} peer {LABS_ADDRESS} dev eth1",
            "link set eth1 up",
            f"route add 127.0.0.0/8 via {LABS_ADDRESS}",
        )
        # A qmaster refuses a client whose address does not resolve to the client's name.
        with self.hosts_file.open("a") as file:
            file.write(f"\n{host.address_for_labs} {host.name}\n")

    @contextmanager
    def cut_off(self, host: Host) -> Iterator[None]:
        """The host's packets to the other hosts vanish, and it gets no error for them."""
        self.switch.ip(f"link set to-{host.name} nomaster")
        yield
        self.switch.ip(f"link set to-{host.name} master br0")

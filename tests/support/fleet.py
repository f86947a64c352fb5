"""Several `Instance`s as one fleet, over real TLS on a loopback address."""

from tests.support.instance import free_ports


def listen(server, host="127.0.0.2"):
    """Start a server that others can join. Pass the address to `up_at` to start it again."""
    address = f"{host}:{free_ports(1)[0]}"
    up_at(server, address)
    return address


def up_at(server, address):
    server("up", "-d", "--port", 0, "--http-port", 0, "--listen", address)


def invite(server, *options):
    return server("invite", *options).stdout.strip()


def join(server, member, name, *, login=True):
    """Join a machine, and return it once the scheduler lists it. `login` also logs its CLI in."""
    member("join", "-d", "--name", name, invite(server, *["--with-login"] * login))
    return member


def machines(instance):
    return {machine["name"]: machine for machine in instance.json("machines")["machines"]}

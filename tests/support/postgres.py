"""A real PostgreSQL server on loopback."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.components import require_program
from tests.support.processes import eventually, free_port, running


class Postgres:
    def __init__(self, folder, also_on, durable):
        self._fsync = "on" if durable else "off"
        self.port = free_port()
        self._addresses = ",".join(filter(None, ["127.0.0.1", also_on]))
        self._data = folder / "data"
        self._log = folder / "log"

    @property
    def pid(self):
        return int((self._data / "postmaster.pid").read_text().split()[0])

    def run(self, program, *words):
        # PostgreSQL refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        command = [require_program(program), "-D", self._data, *words]
        subprocess.run(command, user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h {self._addresses} -p {self.port} -k '' -c fsync={self._fsync}"
        self.run("pg_ctl", "-o", options, "-l", self._log, "-w", "start")

    def stop(self):
        self.run("pg_ctl", "-m", "immediate", "-w", "stop")

    def new_database(self):
        name, server = f"ledger_{secrets.token_hex(4)}", f"postgresql://test@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


@contextlib.contextmanager
def running_postgres(also_on=None, durable=False):
    """`also_on` is an address in a network that the test has made itself."""
    require_program("initdb")
    # Not under pytest's folder, which the postgres user cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
        server = Postgres(Path(folder), also_on, durable)
        server.run("initdb", "-A", "trust", "-U", "test", "-E", "UTF8", "--no-sync")
        with Path(folder, "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")
        server.start()
        try:
            yield server
        finally:
            with contextlib.suppress(subprocess.CalledProcessError):
                server.stop()


@contextlib.contextmanager
def running_pgbouncer(postgres):
    """In transaction mode, with two server connections for all clients. Yields its port."""
    program, port = require_program("pgbouncer"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text('"test" ""\n')
        Path(folder, "settings.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\n"
        )
        user = "postgres" if os.geteuid() == 0 else None
        with running(program, "--quiet", f"{folder}/settings.ini", user=user, cwd="/"):
            eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
            yield port

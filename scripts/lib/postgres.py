"""A throwaway PostgreSQL cluster on loopback, installed from Debian if there is no server."""

import glob
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

AS_ROOT = os.geteuid() == 0


def find_programs():
    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or filter(None, [shutil.which("initdb")])
    return next((Path(initdb).parent for initdb in sorted(found, reverse=True)), None)


def install():
    """Installs the server without the cluster that its package would make and start."""
    root = ([] if AS_ROOT else ["sudo", "-n"]) + ["env", "DEBIAN_FRONTEND=noninteractive"]
    apt = [*root, "apt-get", "-qq", "-y", "--no-install-recommends"]
    folder = "/etc/postgresql-common/createcluster.d"
    setting = f"{folder}/callboard.conf"
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*root, "mkdir", "-p", folder], check=True)
    try:
        subprocess.run([*root, "tee", setting], input=b"create_main_cluster = false\n", check=True)
        subprocess.run([*apt, "install", "postgresql"], check=True)
    finally:
        subprocess.run([*root, "rm", "-f", setting], check=True)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    """Its role `callboard` is no superuser, and owns the database `callboard`."""

    def __init__(self, *settings):
        if not find_programs():
            install()
        self.programs, self.settings = find_programs(), settings
        self.port, self.password = free_port(), secrets.token_hex(12)
        self.running = False

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="callboard-postgres-"))
        self.data = self.folder / "data"
        try:
            self.create()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.running:
            self.stop()
        shutil.rmtree(self.folder)

    def create(self):
        if AS_ROOT:
            shutil.chown(self.folder, "nobody")
        self.run(
            "initdb", "-D", self.data, "-U", "admin", "--no-sync", "--no-locale", "-E", "UTF8",
            "--auth-local=trust", "--auth-host=scram-sha-256",
        )
        self.configure(
            f"port = {self.port}",
            "listen_addresses = '127.0.0.1'",
            f"unix_socket_directories = '{self.folder}'",
            *self.settings,
        )
        self.start()
        self.sql(f"CREATE ROLE callboard LOGIN CREATEDB PASSWORD '{self.password}'", "postgres")
        self.sql("CREATE DATABASE callboard OWNER callboard", "postgres")

    def configure(self, *settings):
        with open(self.data / "postgresql.conf", "a") as file:
            print(*settings, sep="\n", file=file)

    def run(self, program, *arguments):
        """Runs a program as the cluster's owner, since PostgreSQL refuses to be root."""
        nobody = pwd.getpwnam("nobody")
        who = dict(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[]) if AS_ROOT else {}
        path = shutil.which(program, path=self.programs) or program
        command = [path, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **who)
        if done.returncode:
            raise SystemExit(f"{program} failed: {done.stderr}")
        return done.stdout.strip()

    def start(self):
        self.run("pg_ctl", "-D", self.data, "-l", self.folder / "log", "-w", "start")
        self.running = True

    def stop(self):
        """Stops it as a crash would, with no checkpoint."""
        self.run("pg_ctl", "-D", self.data, "-m", "immediate", "-w", "stop")
        self.running = False

    def sql(self, statement, database="callboard"):
        where = ["-h", self.folder, "-p", self.port, "-U", "admin", "-d", database]
        return self.run("psql", "-XqAt", *where, "-c", statement)

    def url(self, query="", database="callboard"):
        address = f"callboard:{self.password}@127.0.0.1:{self.port}"
        return f"postgres://{address}/{database}" + (query and f"?{query}")

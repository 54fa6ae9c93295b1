"""The embedded database: a private Postgres cluster in the data folder.

Three locks keep processes apart, and the kernel frees each when its holders die. `serve.lock` marks the one owner.
`start.lock` is held while Postgres is started or stopped. The folder `postgres` is locked through a descriptor that
every Postgres process inherits, so it is free exactly when none of them lives, whatever a stale pid file says.
"""

import fcntl
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from waypost.hosting.binaries import find_postgres
from waypost.settings import StartupError

log = structlog.get_logger()

# Not the data folder or TMPDIR: a socket's path has room for about 100 bytes, and Postgres must be able to reach it.
_SOCKETS, _SOCKET_PREFIX = Path("/tmp"), "waypost-pg-"
_POLL_SECONDS = 0.02
_STOP_SECONDS = 60
_MIN_CONNECTIONS = 300
_INITDB = ("--username=waypost", "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C")
_OPTIONS = {
    "listen_addresses": "",
    "port": "5432",
    "fsync": "on",
    "synchronous_commit": "on",
    # Keeps rows and statements, and so users' answers, out of the log.
    "log_error_verbosity": "terse",
    "log_min_error_statement": "panic",
    "log_checkpoints": "off",
}


@contextmanager
def embedded_database(data_dir: Path, *, own: bool = True, connections: int = 0) -> Iterator[str]:
    """Yields the URL of the cluster in `data_dir`, which is made on first use.

    The owner starts it, restarts it if it dies, and stops it. With `own=False`, a cluster that runs is used and left
    running; otherwise it runs for the length of the block. It is started with room for at least `connections`.
    """
    with ExitStack() as stack:
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            url = stack.enter_context(
                (_owned if own else _borrowed)(_Cluster(data_dir, max(connections, _MIN_CONNECTIONS)))
            )
        except OSError as error:
            raise StartupError(f"the embedded database in {data_dir} cannot start: {error}") from None
        yield url


def has_cluster(data_dir: Path) -> bool:
    return os.path.isdir(data_dir / "postgres")


@dataclass(frozen=True)
class _Postmaster:
    """What `postmaster.pid` says."""

    pid: int
    sockets: Path
    ready: bool

    @property
    def ours(self) -> bool:
        """False if someone started Postgres on the cluster by hand."""
        return self.sockets.parent == _SOCKETS and self.sockets.name.startswith(_SOCKET_PREFIX)


class _Cluster:
    def __init__(self, data_dir: Path, connections: int) -> None:
        self.data_dir = data_dir
        self._connections = connections
        self._home = data_dir / "postgres"
        self._pid_file = self._home / "data" / "postmaster.pid"
        self._log = data_dir / "postgres.log"
        self._home.mkdir(mode=0o700, exist_ok=True)
        self._account = _account_for(self._home)
        self._process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def start_lock(self) -> Iterator[None]:
        with (self.data_dir / "start.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def socket_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix=_SOCKET_PREFIX, dir=_SOCKETS) as folder:
            self._hand_over(Path(folder))
            yield Path(folder)

    @property
    def died(self) -> bool:
        return self._process is None or self._process.poll() is not None

    def running_at(self) -> Path | None:
        """The socket folder of a Postgres that another process started."""
        while self._in_use():
            if (postmaster := self._postmaster()) and postmaster.ready:
                return postmaster.sockets
            time.sleep(_POLL_SECONDS)
        return None

    def start(self, sockets: Path) -> None:
        self._clear_remains(sockets)
        version = self._home / "data" / "PG_VERSION"
        programs = find_postgres(int(version.read_text()) if version.exists() else None)
        self._hand_over(self._home)
        if not version.exists():
            self._create(programs)
        options = {**_OPTIONS, "max_connections": self._connections, "unix_socket_directories": sockets}
        process = self._spawn(programs / "postgres", "data", *(f"--{name}={value}" for name, value in options.items()))
        # No deadline: recovery takes as long as the write-ahead log needs.
        while self._postmaster() != _Postmaster(process.pid, sockets, ready=True):
            if process.poll() is not None:
                raise self._failure("did not start")
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        if self._process is None:
            return
        self._process.send_signal(signal.SIGINT)
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            # Skips the last checkpoint. Nothing is lost: the next start replays the log.
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def _create(self, programs: Path) -> None:
        # Made under another name, so that a crash never leaves half a cluster in place.
        shutil.rmtree(self._home / "new", ignore_errors=True)
        if self._spawn(programs / "initdb", "new", *_INITDB).wait():
            raise self._failure("could not be created")
        (self._home / "new").rename(self._home / "data")
        with self._open_home() as home:
            os.fsync(home)

    def _clear_remains(self, sockets: Path) -> None:
        """Stops a Postgres whose owner was killed, and removes the files of one that was killed itself."""
        if (postmaster := self._postmaster()) and postmaster.ours and self._in_use():
            with suppress(ProcessLookupError):
                os.kill(postmaster.pid, signal.SIGINT)
        deadline = time.monotonic() + _STOP_SECONDS
        while self._in_use():
            if time.monotonic() > deadline:
                raise self._failure("is held by an earlier Postgres that does not stop")
            time.sleep(_POLL_SECONDS)
        if postmaster and postmaster.ours:
            # Postgres would refuse to start if the old pid now belongs to a zombie or to another process.
            self._pid_file.unlink(missing_ok=True)
            if postmaster.sockets != sockets:
                shutil.rmtree(postmaster.sockets, ignore_errors=True)
        for stale in sockets.iterdir():
            stale.unlink()

    def _spawn(self, program: Path, folder: str, *arguments: str) -> subprocess.Popen[bytes]:
        account = self._account
        with self._open_home() as home, self._log.open("ab") as output:
            fcntl.flock(home, fcntl.LOCK_EX)
            # Through the descriptor, root's Postgres reaches its folder even if it may not enter those above.
            opened = Path(f"/proc/self/fd/{home}")
            reachable = opened if account and opened.exists() else self._home.absolute()
            self._process = subprocess.Popen(
                [program, "-D", reachable / folder, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env={name: value for name, value in os.environ.items() if not name.startswith(("PG", "WAYPOST_"))}
                | {"LC_ALL": "C"},
                pass_fds=[home],
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=[] if account else None,
                # Ctrl-C must not reach Postgres before the service has drained.
                start_new_session=True,
            )
        return self._process

    @contextmanager
    def _open_home(self) -> Iterator[int]:
        home = os.open(self._home, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield home
        finally:
            os.close(home)

    def _in_use(self) -> bool:
        with self._open_home() as home:
            return not _try_lock(home)

    def _postmaster(self) -> _Postmaster | None:
        try:
            lines = self._pid_file.read_text(errors="replace").splitlines()
            return _Postmaster(int(lines[0]), Path(lines[4]), ready="ready" in map(str.strip, lines[7:]))
        except (FileNotFoundError, IndexError, ValueError):
            return None

    def _hand_over(self, folder: Path) -> None:
        """Gives a folder that root made, or restored from a copy, to the account that runs Postgres."""
        if self._account and folder.stat().st_uid != self._account.pw_uid:
            for path in (*folder.rglob("*"), folder):
                os.chown(path, self._account.pw_uid, self._account.pw_gid, follow_symlinks=False)

    def _failure(self, what: str) -> StartupError:
        last_lines = "\n".join(self._log.read_text(errors="replace").splitlines()[-8:])
        return StartupError(f"the embedded database {what}. {self._log} ends:\n{last_lines}")


@contextmanager
def _owned(cluster: _Cluster) -> Iterator[str]:
    with (cluster.data_dir / "serve.lock").open("a") as lock:
        if not _try_lock(lock.fileno()):
            raise StartupError(
                f"another `waypost serve` is using {cluster.data_dir}: stop it, or give this one its own --data-dir"
            )
        with cluster.socket_folder() as sockets:
            try:
                with cluster.start_lock():
                    cluster.start(sockets)
                with _kept_running(cluster, sockets):
                    yield _url(sockets)
            finally:
                with cluster.start_lock():
                    cluster.stop()


@contextmanager
def _borrowed(cluster: _Cluster) -> Iterator[str]:
    with cluster.start_lock():
        running = cluster.running_at()
        if running is None:
            with cluster.socket_folder() as sockets:
                try:
                    cluster.start(sockets)
                    yield _url(sockets)
                finally:
                    cluster.stop()
            return
    yield _url(running)


@contextmanager
def _kept_running(cluster: _Cluster, sockets: Path) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            if cluster.died:
                log.warning("database restarting")
                try:
                    with cluster.start_lock():
                        cluster.start(sockets)
                except (StartupError, OSError) as error:
                    log.error("database restart failed", error=str(error))
                    done.wait(2)

    watcher = threading.Thread(target=watch, name="postgres-watcher", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _account_for(home: Path) -> pwd.struct_passwd | None:
    """Who runs Postgres in place of root, which it refuses to run as: the cluster's owner, or a system account."""
    if os.geteuid() != 0:
        return None
    with suppress(KeyError):
        if owner := home.stat().st_uid:
            return pwd.getpwuid(owner)
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise StartupError("Postgres does not run as root, and there is no `postgres` or `nobody` account to run it")


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _url(sockets: Path) -> str:
    return f"postgresql://waypost@/postgres?host={sockets}&port={_OPTIONS['port']}"

"""An SSH server of our own on loopback, and a slow way to it."""

import contextlib
import queue
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from . import measure

DELAY_S = 0.05


def carry(source: socket.socket, sink: socket.socket) -> None:
    """Hands bytes on half a round trip late, without limiting their rate."""
    on_the_way: queue.Queue[tuple[float, bytes]] = queue.Queue()

    def deliver() -> None:
        with contextlib.suppress(OSError):
            for due_s, data in iter(on_the_way.get, None):
                time.sleep(max(0, due_s - time.monotonic()))
                if not data:
                    return sink.shutdown(socket.SHUT_WR)
                sink.sendall(data)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            on_the_way.put((time.monotonic() + DELAY_S / 2, data))
    on_the_way.put((time.monotonic() + DELAY_S / 2, b""))


def relay(listener: socket.socket, port: int) -> None:
    with contextlib.suppress(OSError):
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for ends in ((near, far), (far, near)):
                threading.Thread(target=carry, args=ends, daemon=True).start()


@contextlib.contextmanager
def running() -> Iterator[int]:
    """Serves the hosts `near` and `far` of `ssh_config`, and gives its pid."""
    here = Path.cwd()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    measure.remove("key")
    measure.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"])
    Path("known_hosts").write_text(f"target {Path('key.pub').read_text()}")
    settings = [f"ListenAddress 127.0.0.1:{port}", f"HostKey {here}/key", f"AuthorizedKeysFile {here}/key.pub"]
    settings += ["StrictModes no", "PidFile none", f"SetEnv HOME={here}", "Subsystem sftp internal-sftp"]
    Path("sshd_config").write_text("\n".join(settings))
    Path("/run/sshd").mkdir(exist_ok=True)
    sshd = ["/usr/sbin/sshd", "-D", "-f", str(here / "sshd_config")]
    with socket.create_server(("127.0.0.1", 0)) as listener, subprocess.Popen(sshd) as server:
        Path("ssh_config").write_text(
            f"HostName 127.0.0.1\nHostKeyAlias target\nIdentityFile {here}/key\nUserKnownHostsFile {here}/known_hosts\n"
            f"Host near\nPort {port}\nHost far\nPort {listener.getsockname()[1]}\n"
        )
        threading.Thread(target=relay, args=(listener, port), daemon=True).start()
        time.sleep(0.5)
        try:
            yield server.pid
        finally:
            server.terminate()


def collect(host: str, result: str = "result") -> list[str]:
    """The start of a `prof collect` on one of the hosts, in this folder."""
    here = str(Path.cwd())
    places = ["--target-tmp-dir", here, "--app-working-dir", here]
    return ["prof", "collect", "-r", result, "--target-system", f"ssh:{host}", "--ssh-config", "ssh_config", *places]

"""Start-up over SSH, against a server of our own on loopback."""

import socket
import subprocess
import time
from pathlib import Path

from . import measure


def start_up(rounds: int) -> None:
    here = Path.cwd()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    measure.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"])
    Path("known_hosts").write_text(f"[127.0.0.1]:{port} {Path('key.pub').read_text()}")
    Path("ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {here}/key\nUserKnownHostsFile {here}/known_hosts\n"
    )
    settings = [f"ListenAddress 127.0.0.1:{port}", f"HostKey {here}/key", f"AuthorizedKeysFile {here}/key.pub"]
    Path("sshd_config").write_text("\n".join([*settings, "StrictModes no", "PidFile none", f"SetEnv HOME={here}"]))
    Path("/run/sshd").mkdir(exist_ok=True)

    def collect() -> list[float]:
        measure.remove("result")
        target = ["--target-system", "ssh:target", "--ssh-config", "ssh_config", "--target-tmp-dir", str(here)]
        return [measure.run(["prof", "collect", "-r", "result", *target, "--", "true"]).wall_s]

    def login() -> list[float]:
        return [measure.run(["ssh", "-F", "ssh_config", "target", "true"]).wall_s]

    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", str(here / "sshd_config")]) as server:
        try:
            time.sleep(0.5)
            figures = measure.medians(2 * rounds, [collect, login])
        finally:
            server.terminate()
    measure.heading("over SSH, agent already there", "prof", "`ssh HOST true`", "ratio")
    measure.compare("wall time to profile `true` (ms)", [1000 * wall_s for (wall_s,) in figures])

"""Child processes that do not outlive their parent, and their ports."""

import contextlib
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path


def reserve_ports(count: int) -> list[int]:
    """Ports for servers, which the kernel gives to no other socket while this process lives.

    A port that was merely free could be taken before its server starts, or while that restarts.
    """
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for held in sockets:
            held.bind(("127.0.0.1", 0))
        ports = [held.getsockname()[1] for held in sockets]
        # Only Linux lets a server listen on a port that another socket is bound to.
        if sys.platform == "linux":
            for held in sockets:
                held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                held.detach()
        return ports


def spawn(
    command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    # setpriv has the kernel end the child even if this process is killed outright.
    guard = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
    with log.open("ab") as output:
        return subprocess.Popen(
            [*guard, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            # Out of reach of Ctrl-C, so that the parent decides the order of stopping.
            start_new_session=True,
        )


def end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()

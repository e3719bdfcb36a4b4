"""Two paired nodes on loopback, driven through the commands that a user would type."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ANY_PORT = "127.0.0.1:0"
PATIENCE_S = 60


class CommandFailed(RuntimeError):
    """A covey command ended with an error."""


@dataclass(frozen=True)
class Node:
    covey: Path
    name: str
    home: Path

    def run(self, *arguments: str | Path) -> Any:
        """Runs `covey ARGUMENTS --json` against this node and returns what it printed."""
        done = subprocess.run(
            [self.covey, *arguments, "--json", "--yes"],
            env=self.environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise CommandFailed(f"covey {arguments[0]} failed on {self.name}: {done.stderr}")
        return json.loads(done.stdout or "null")

    def environment(self) -> dict[str, str]:
        return os.environ | {
            "COVEY_HOME": str(self.home),
            "COVEY_HTTP": ANY_PORT,
            "COVEY_LISTEN": ANY_PORT,
            "COVEY_NO_MDNS": "1",
        }


@contextmanager
def paired(covey: Path, model: Path, model_id: str) -> Iterator[Node]:
    """Yields a laptop with no models, paired with a studio that has the folder `model`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="covey-bench-")))
        studio, laptop = (
            stack.enter_context(running(Node(covey.resolve(), name, folder / name)))
            for name in ("studio", "laptop")
        )
        studio.run("models", "add", model.resolve(), "--id", model_id)
        code = studio.run("pair")["code"]
        laptop.run("join", code, "--address", studio.run("status")["listen"])
        for _ in attempts(f"the laptop to hear of {model_id}"):
            if any(m["id"] == model_id and m["installed_on"] for m in laptop.run("models")):
                break
        yield laptop


@contextmanager
def running(node: Node) -> Iterator[Node]:
    flags = ["--name", node.name, "--http", ANY_PORT, "--listen", ANY_PORT, "--no-mdns"]
    log_path = node.home.with_suffix(".log")
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            [node.covey, "up", *flags], env=node.environment(), stdout=log, stderr=log
        ) as process,
    ):
        try:
            for _ in attempts(f"{node.name} to start"):
                try:
                    node.run("status")
                    break
                except CommandFailed:
                    if process.poll() is not None:
                        raise CommandFailed(f"covey up failed: {log_path.read_text()}") from None
            yield node
        finally:
            process.terminate()


def attempts(goal: str) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        yield
        time.sleep(0.1)
    raise TimeoutError(f"Waited {PATIENCE_S} s for {goal}.")

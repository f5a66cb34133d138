"""The guide's commands do what it says."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.programs import program
from tests.support.serving import DIGITS, ROOT, eventually, serve
from tests.support.traffic import serving


def test_a_version_goes_from_publish_to_all_traffic(tmp_path):
    program("curl")
    (tmp_path / "models").symlink_to(DIGITS.parent)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= {"no_proxy": "*"}
    functions, server, checks = "", None, 0

    def run(script, check=False):
        script = (functions + script).replace("8501", str(server and server.rest_port))
        options = {"cwd": tmp_path, "env": environment, "text": True, "check": check}
        return subprocess.run(["bash", "-ec", script], stdout=subprocess.PIPE, **options).stdout

    guide = (ROOT / "docs/rollouts.md").read_text()
    with ExitStack() as stack:
        for kind, block in re.findall(r"```(sh|console)\n(.*?)```", guide, re.DOTALL):
            if kind == "console":
                commands = "".join(re.findall(r"^\$ (.*\n)", block, re.MULTILINE))
                shown = re.sub(r"^\$ .*\n", "", block, flags=re.MULTILINE)
                checks += eventually(lambda c=commands, shown=shown: run(c) == shown)
            elif block.startswith("savedserve serve"):
                flags = [flag.replace("=", f"={tmp_path}/") for flag in shlex.split(block)[2:]]
                server = stack.enter_context(serve(*flags))
            elif block.startswith("ask()"):
                functions = block
            else:
                run(block, check=True)
        assert checks == 3
        eventually(lambda: serving(server) == {2})

"""Starts an installed server, and has it read one digit. Usage: serve_once.py PROGRAM MODELS"""

import json
import platform
import socket
import subprocess
import sys
import time
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

ONE = [0, 0, 0, 16, 16, 0, 0, 0] * 8  # an upright stroke
OPENER = build_opener(ProxyHandler({}))


def predict(port: int) -> dict:
    url = f"http://127.0.0.1:{port}/v1/models/digits:predict"
    body = json.dumps({"instances": [ONE]}).encode()
    for _ in range(300):
        try:
            return json.load(OPENER.open(url, body))["predictions"][0]
        except URLError:
            time.sleep(0.1)
    sys.exit("The server did not answer.")


def main(program: str, models: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    flags = [f"--model_repository={models}", f"--rest_api_port={port}", "--port=0"]
    command = [program, "serve", "--host=127.0.0.1", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            answer = predict(port)
            # The pages are package data.
            OPENER.open(f"http://127.0.0.1:{port}/ui/static/status.js").close()
        finally:
            server.terminate()
            print(log := server.communicate()[1])
    if platform.machine() == "x86_64" and "uses its own" not in log:
        sys.exit("The server did not use its own kernels.")
    if answer["digit"] != 1 or server.returncode:
        sys.exit(f"The server answered {answer}, and exited with {server.returncode}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

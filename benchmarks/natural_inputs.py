"""Texts and pictures out of Debian's packages, which `apt-get download` fetches without root.

The texts are the quotations, jokes and verses of `fortunes`, on some forty subjects. The pictures
are Tux Paint's stamps of animals, food, plants and things, mostly cut out of photographs, each laid
over a part of one of MATE's photographs of nature. Both come shuffled, in the same order each time.
"""

import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 256
_NOT_PROSE = ("ascii-art", "translate-me")
_SUBJECTS = ("animals", "clothes", "food", "hobbies", "household", "plants", "town", "vehicles")


def _unpacked(folder: Path, package: str) -> Path:
    if not (folder / package).exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
        (archive,) = folder.glob(f"{package}_*.deb")
        subprocess.run(["dpkg", "-x", archive, folder / package], check=True)
        archive.unlink()
    return folder / package / "usr/share"


def texts(folder: Path) -> list[str]:
    files = sorted((_unpacked(folder, "fortunes") / "games/fortunes").iterdir())
    found = dict.fromkeys(
        " ".join(entry.split())
        for file in files
        if not file.suffix and file.name not in _NOT_PROSE
        for entry in file.read_text("utf-8").split("\n%\n")
    )
    kept = [text for text in found if text.isprintable() and len(text.split()) >= 4]
    return [kept[index] for index in np.random.default_rng(0).permutation(len(kept))]


def pictures(folder: Path) -> list[Image.Image]:
    stamps = _unpacked(folder, "tuxpaint-stamps-default") / "tuxpaint/stamps"
    nature = _unpacked(folder, "mate-backgrounds") / "backgrounds/mate/nature"
    scenes = [Image.open(file).resize((3 * SIDE, 2 * SIDE)) for file in sorted(nature.iterdir())]
    files = sorted(file for subject in _SUBJECTS for file in (stamps / subject).rglob("*.png"))
    files = [file for file in files if "cartoon" not in file.parts and "mirror" not in file.name]
    rng, made = np.random.default_rng(0), []
    for index in rng.permutation(len(files)):
        left, top = rng.integers((2 * SIDE, SIDE))
        scene = scenes[rng.integers(len(scenes))].crop((left, top, left + SIDE, top + SIDE))
        stamp = Image.open(files[index]).convert("RGBA")
        zoom = 0.85 * SIDE / max(stamp.size)
        stamp = stamp.resize((round(stamp.width * zoom), round(stamp.height * zoom)))
        scene.paste(stamp, ((SIDE - stamp.width) // 2, (SIDE - stamp.height) // 2), stamp)
        made.append(scene.convert("RGB"))
    return made

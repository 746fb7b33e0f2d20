"""The licences of everything in the VSIX that is not ours, gathered from the packages themselves."""

import json
import re
from collections.abc import Iterator, Mapping
from email import message_from_bytes
from pathlib import Path

LICENCE = re.compile(r"(licen[cs]e|copying|notice|thirdpartynotices)[^/]*(?<!\.py)(?<!\.pyi)$", re.IGNORECASE)
HEADING = "Rankwise's extension carries the packages below. Each stays under its own licence.\n"


def notices(root: Path, bundle: Mapping[str, bytes]) -> str:
    packages = [*_python_packages(bundle), *_node_packages(root)]
    for title, texts in packages:
        if not texts:
            raise SystemExit(f"{title} holds no licence file, so it cannot be shipped.")
    rule = "=" * 80
    return HEADING + "".join(f"\n{rule}\n{title}\n{rule}\n\n" + "\n\n".join(texts) for title, texts in packages)


def _python_packages(bundle: Mapping[str, bytes]) -> Iterator[tuple[str, list[str]]]:
    for name in sorted(name for name in bundle if name.endswith(".dist-info/METADATA")):
        metadata = message_from_bytes(bundle[name])
        site = name.split("/")[0]
        own = {f"{site}/{row.split(',')[0]}" for row in bundle[name.replace("METADATA", "RECORD")].decode().split("\n")}
        files = sorted(file for file in own & bundle.keys() if LICENCE.match(file.rpartition("/")[2]))
        yield f"{metadata['Name']} {metadata['Version']}", [bundle[file].decode(errors="replace") for file in files]


def _node_packages(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Those that esbuild put into extension.js."""
    inputs = json.loads((root / "dist" / "meta.json").read_bytes())["inputs"]
    matches = (re.match(r".*node_modules/(@[^/]+/)?[^/]+", name) for name in inputs)
    for folder in sorted({root / match[0] for match in matches if match}):
        manifest = json.loads((folder / "package.json").read_bytes())
        files = sorted(file for file in folder.iterdir() if LICENCE.match(file.name))
        yield f"{manifest['name']} {manifest['version']}", [file.read_text("utf-8", "replace") for file in files]

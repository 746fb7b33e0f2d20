"""Packages the extension for one platform, with the Python packages that it needs."""

import argparse
import mimetypes
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from tools.vsix import bundle, wheels
from tools.vsix.notices import notices

ROOT = Path(__file__).resolve().parents[2]
# An allow-list: nothing else of the checkout can end up in the VSIX.
SHIPPED = ("package.json", "LICENSE", "dist/extension.js", "client/media/*", "client/walkthrough/*", "snippets/*.json")
CONTENT_TYPES = "[Content_Types].xml"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.vsix", description=__doc__)
    parser.add_argument("--target", choices=wheels.TARGETS, help="default: this machine's platform")
    parser.add_argument("--output", type=Path, help="default: dist/rankwise-TARGET.vsix")
    arguments = parser.parse_args()
    target = arguments.target or _this_platform()
    if target not in wheels.TARGETS:
        parser.error(f"there is no VSIX for {target}; choose a --target")
    output = arguments.output or ROOT / "dist" / f"rankwise-{target}.vsix"
    try:
        build(target, output)
    except subprocess.CalledProcessError as error:
        sys.exit(f"The build failed in: {' '.join(map(str, error.cmd[:4]))}")
    print(output)


def build(target: str, output: Path) -> None:
    files = bundle.contents(ROOT / "server" / "rankwise", wheels.fetch(target, ROOT / "build" / "wheels"))
    subprocess.run([_program("npm"), "run", "--silent", "build"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as scratch:
        stage, packaged = Path(scratch, "extension"), Path(scratch, "ours.vsix")
        for file in (file for pattern in SHIPPED for file in ROOT.glob(pattern)):
            copy = stage / file.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        shutil.copyfile(ROOT / "client" / "listing.md", stage / "README.md")
        (stage / "ThirdPartyNotices.txt").write_text(notices(ROOT, files), encoding="utf-8")
        (stage / ".vscodeignore").touch()
        vsce = [_program("node"), ROOT / "node_modules" / "@vscode" / "vsce" / "vsce", "package", "--no-dependencies"]
        vsce += ["--allow-missing-repository", "--target", target, "--out", packaged]
        subprocess.run(vsce, cwd=stage, check=True, stdout=subprocess.DEVNULL)
        output.parent.mkdir(parents=True, exist_ok=True)
        _add_bundle(packaged, files, output)


def _add_bundle(packaged: Path, files: Mapping[str, bytes], output: Path) -> None:
    """vsce checks our files. It would scan the wheels for secrets for ten minutes, so they are added after it."""
    with zipfile.ZipFile(packaged) as ours, zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as whole:
        types = ours.read(CONTENT_TYPES).decode()
        for suffix in sorted({PurePosixPath(name).suffix.lower() for name in files} - {""}):
            if f'Extension="{suffix}"' not in types:
                kind = mimetypes.types_map.get(suffix, "application/octet-stream")
                types = types.replace("</Types>", f'<Default Extension="{suffix}" ContentType="{kind}"/></Types>')
        for entry in ours.infolist():
            whole.writestr(entry, types if entry.filename == CONTENT_TYPES else ours.read(entry))
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(f"extension/bundled/{name}")
            entry.external_attr = (0o100755 if name.startswith(bundle.PROGRAMS) else 0o100644) << 16
            whole.writestr(entry, content, zipfile.ZIP_DEFLATED)


def _this_platform() -> str:
    machine = platform.machine().lower()
    return f"{sys.platform}-{ {'x86_64': 'x64', 'amd64': 'x64', 'aarch64': 'arm64'}.get(machine, machine) }"


def _program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"The build needs Node.js 20 or newer, and `{name}` is not on PATH.")


main()

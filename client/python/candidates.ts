/** Where a Python interpreter may be, in the order in which we try them. */

import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import * as path from "node:path";

export interface Candidate {
  path: string;
  /** Why it was tried, to complete "from …". */
  origin: string;
}

export interface Surroundings {
  setting: string;
  /** The choice of Microsoft's Python extension, where that is installed. */
  selected: string | undefined;
  folder: string | undefined;
  /** Folders whose programs must not be run. */
  untrusted: string[];
}

const WINDOWS = process.platform === "win32";
// A cluster's `python3` is often the system's old one, with a newer one beside it.
const NAMES = ["python3", "python", "python3.14", "python3.13", "python3.12", "python3.11", "python3.10"];

export function candidates({ setting, selected, folder, untrusted }: Surroundings): Candidate[] {
  const allowed = (candidate: Candidate) => !untrusted.some((root) => lies(candidate.path, root));
  if (setting) {
    const configured = { path: expand(setting, folder), origin: "the setting rankwise.python" };
    // Running another interpreter than the one that the user named would hide the mistake.
    if (allowed(configured)) return [configured];
  }
  const found: [string | undefined, string][] = [
    [selected, "the Python extension"],
    [inEnvironment(process.env.VIRTUAL_ENV), "VIRTUAL_ENV"],
    [inEnvironment(process.env.CONDA_PREFIX), "CONDA_PREFIX"],
    [inEnvironment(folder && path.join(folder, ".venv")), "the folder's .venv"],
    ...NAMES.flatMap(onPath).map((file): [string, string] => [file, "PATH"]),
  ];
  return found
    .flatMap(([file, origin]) => (file && path.isAbsolute(file) ? { path: file, origin } : []))
    .filter(allowed);
}

function expand(setting: string, folder = homedir()): string {
  const file = setting.replace("${workspaceFolder}", () => folder).replace(/^~(?=[/\\])/, homedir);
  const resolved = (path.basename(file) === file && onPath(file)[0]) || path.resolve(folder, file);
  return inEnvironment(resolved) ?? resolved;
}

function inEnvironment(prefix: string | undefined): string | undefined {
  const places = WINDOWS ? ["Scripts/python.exe", "python.exe"] : ["bin/python"];
  return prefix ? places.map((place) => path.join(prefix, place)).find(existsSync) : undefined;
}

function onPath(name: string): string[] {
  const folders = (process.env.PATH ?? "").split(path.delimiter).filter(path.isAbsolute);
  const file = WINDOWS && !name.endsWith(".exe") ? `${name}.exe` : name;
  return folders.map((folder) => path.join(folder, file)).filter(existsSync);
}

/** A virtual environment's interpreter is a link to outside it, so its folder counts as well as its target. */
function lies(file: string, root: string): boolean {
  const real = (name: string) => (existsSync(name) ? realpathSync(name) : name);
  return [real(path.dirname(file)), real(file)].some((place) => {
    const relative = path.relative(real(root), place);
    return relative.split(path.sep)[0] !== ".." && !path.isAbsolute(relative);
  });
}

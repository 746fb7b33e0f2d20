/** Where a Python interpreter may be, in the order in which we try them. */

import { existsSync, readdirSync, readFileSync, realpathSync } from "node:fs";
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

type Found = [file: string | undefined, origin: string];

const WINDOWS = process.platform === "win32";
// A cluster's `python3` is often the system's old one, with a newer one beside it.
const NAMES = ["python3", "python", "python3.14", "python3.13", "python3.12", "python3.11", "python3.10"];

export function candidates({ setting, selected, folder, untrusted }: Surroundings): Candidate[] {
  if (setting) {
    const configured = { path: expand(setting, folder), origin: "the setting rankwise.python" };
    // Running another interpreter than the one that the user named would hide the mistake.
    if (isAllowed(configured, untrusted)) return [configured];
  }
  const found: Found[] = [
    [selected, "the Python extension"],
    [inEnvironment(process.env.VIRTUAL_ENV), "VIRTUAL_ENV"],
    [inEnvironment(process.env.CONDA_PREFIX), "CONDA_PREFIX"],
    [inEnvironment(folder && path.join(folder, ".venv")), "the folder's .venv"],
    ...NAMES.flatMap(onPath).map((file): Found => [file, "PATH"]),
  ];
  return existing(found, untrusted);
}

/** Those that would be tried, and the other environments that the user may mean. Each stands once. */
export function choices(around: Surroundings): Candidate[] {
  const home = homedir();
  const within = (folder: string | undefined) =>
    folder ? orNothing(() => readdirSync(folder)).map((name) => path.join(folder, name)) : [];
  const conda = orNothing(() => readFileSync(path.join(home, ".conda", "environments.txt"), "utf8").split(/\r?\n/));
  const environments: [string[], string][] = [
    [within(around.folder), "the folder"],
    [conda, "conda"],
    [within(process.env.WORKON_HOME ?? path.join(home, ".virtualenvs")), "virtualenvs"],
    [within(path.join(process.env.PYENV_ROOT ?? path.join(home, ".pyenv"), "versions")), "pyenv"],
  ];
  const others = environments.flatMap(([prefixes, origin]) =>
    prefixes.map((prefix): Found => [inEnvironment(prefix), origin]),
  );
  const all = [...existing(others, around.untrusted), ...candidates({ ...around, setting: "" })];
  // `python` and `python3` in one folder are one interpreter, but two environments that link to one are not.
  const identity = (file: string) =>
    existsSync(file) ? `${realpathSync(path.dirname(file))}:${realpathSync(file)}` : file;
  return all.filter((each, index) => all.findIndex((other) => identity(other.path) === identity(each.path)) === index);
}

function existing(found: Found[], untrusted: string[]): Candidate[] {
  return found
    .flatMap(([file, origin]) => (file && path.isAbsolute(file) ? { path: file, origin } : []))
    .filter((candidate) => isAllowed(candidate, untrusted));
}

function isAllowed(candidate: Candidate, untrusted: string[]): boolean {
  return !untrusted.some((root) => lies(candidate.path, root));
}

function orNothing(read: () => string[]): string[] {
  try {
    return read();
  } catch {
    return [];
  }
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

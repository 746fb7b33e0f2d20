/** Finds a Python that can run Rankwise, and says when the answer may have changed. */

import { execFile } from "node:child_process";
import { homedir } from "node:os";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { type Candidate, candidates, type Surroundings } from "./candidates";

export interface Interpreter extends Candidate {
  version: string;
  /** The interpreter of the user's own code. It differs from `path` when that one is too old to run Rankwise. */
  project: string;
}

export class NoPython extends Error {}

/** The part of Microsoft's Python extension that we use. */
interface PythonExtension {
  environments: {
    getActiveEnvironmentPath(resource?: vscode.Uri): { path: string };
    resolveEnvironment(environment: { path: string }): Promise<{ executable: { uri?: vscode.Uri } } | undefined>;
    onDidChangeActiveEnvironmentPath: vscode.Event<unknown>;
  };
}

const OLDEST_MINOR = 10;
export const OLDEST = `3.${OLDEST_MINOR}`;
// Also valid in Python 2, so that we can name the version that is too old.
const PRINT_VERSION = "import sys; print('%d.%d.%d' % sys.version_info[:3])";

export async function surroundings(folder: vscode.WorkspaceFolder | undefined): Promise<Surroundings> {
  const folders = vscode.workspace.workspaceFolders ?? [];
  return {
    setting: vscode.workspace.getConfiguration("rankwise", folder).get("python", "").trim(),
    selected: await selectedInPythonExtension(folder),
    folder: folder?.uri.fsPath,
    untrusted: vscode.workspace.isTrusted ? [] : folders.map(({ uri }) => uri.fsPath),
  };
}

export function isRecent(version: string): boolean {
  const [major, minor = 0] = version.split(".").map(Number);
  return major === 3 && minor >= OLDEST_MINOR;
}

export async function findInterpreter(folder = vscode.workspace.workspaceFolders?.[0]): Promise<Interpreter> {
  const tried = candidates(await surroundings(folder));
  const refusals: string[] = [];
  let project: string | undefined;
  for (const candidate of tried) {
    const version = await versionOf(candidate.path);
    const name = `${candidate.path} (from ${candidate.origin})`;
    if (!version) {
      refusals.push(`${name} does not run as Python.`);
      continue;
    }
    project ??= candidate.path;
    if (isRecent(version)) return { ...candidate, version, project };
    refusals.push(`${name} is Python ${version}.`);
  }
  throw new NoPython(
    `Rankwise needs Python ${OLDEST} or newer. ${refusals[0] ?? "None was found."} ` +
      "Set rankwise.python to such an interpreter; nothing will be installed into it.",
  );
}

export function watchInterpreter(context: vscode.ExtensionContext, changed: () => void): void {
  context.subscriptions.push(
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("rankwise.python") && changed()),
    vscode.workspace.onDidGrantWorkspaceTrust(changed),
  );
  void pythonExtension().then((api) =>
    api?.environments.onDidChangeActiveEnvironmentPath(changed, undefined, context.subscriptions),
  );
}

export async function versionOf(python: string): Promise<string | undefined> {
  try {
    // `-c` puts the current folder on the import path, and pyenv reads its version from it: stay out of the workspace.
    const options = { cwd: homedir(), timeout: 30_000 };
    const { stdout } = await promisify(execFile)(python, ["-E", "-S", "-c", PRINT_VERSION], options);
    return /^\d+\.\d+\.\d+$/m.exec(stdout)?.[0];
  } catch {
    return undefined;
  }
}

async function selectedInPythonExtension(folder: vscode.WorkspaceFolder | undefined): Promise<string | undefined> {
  const environments = vscode.workspace.isTrusted ? (await pythonExtension())?.environments : undefined;
  const environment = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath(folder?.uri));
  return environment?.executable.uri?.fsPath;
}

async function pythonExtension(): Promise<PythonExtension | undefined> {
  try {
    const api = await vscode.extensions.getExtension<PythonExtension>("ms-python.python")?.activate();
    return api?.environments ? api : undefined;
  } catch {
    return undefined;
  }
}

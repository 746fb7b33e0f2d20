/** Lets the user pick the interpreter from those that are at hand. */

import * as path from "node:path";
import * as vscode from "vscode";
import { type Candidate, choices } from "./candidates";
import { isRecent, OLDEST, surroundings, versionOf } from "./interpreter";

interface Item extends vscode.QuickPickItem {
  /** The setting's new value; null to ask for it. */
  value: string | undefined | null;
}

export async function choosePython(): Promise<void> {
  const folder = vscode.workspace.workspaceFolders?.[0];
  const around = await surroundings(folder);
  const items = Promise.all(choices(around).map((each) => item(each, around.folder))).then((found): Item[] => [
    ...found.filter((each) => each !== undefined),
    { label: "$(edit) Enter a path…", value: null },
    { label: "$(sparkle) Choose automatically", value: undefined },
  ]);
  const picked = await vscode.window.showQuickPick(items, {
    title: "Rankwise: Choose Python",
    placeHolder: "The interpreter that you train with. Nothing is installed into it.",
    matchOnDescription: true,
  });
  const prompt = `The path of Python ${OLDEST} or newer, or of its environment`;
  const value =
    picked?.value === null ? await vscode.window.showInputBox({ prompt, value: around.setting }) : picked?.value;
  if (!picked || (picked.value === null && value === undefined)) return;
  const settings = vscode.workspace.getConfiguration("rankwise", folder);
  const { Global, Workspace, WorkspaceFolder } = vscode.ConfigurationTarget;
  const known = settings.inspect<string>("python");
  // Restricted Mode ignores what a workspace's settings say about this.
  const ofWorkspace = known?.workspaceFolderValue === undefined ? Workspace : WorkspaceFolder;
  const target = folder && vscode.workspace.isTrusted ? ofWorkspace : Global;
  // Only an empty value in the workspace overrules one in the user's settings.
  await settings.update("python", value ?? (target !== Global && known?.globalValue ? "" : undefined), target);
}

async function item({ path: file, origin }: Candidate, folder: string | undefined): Promise<Item | undefined> {
  const version = await versionOf(file);
  if (!version || !isRecent(version)) return undefined;
  const inside = folder && file.startsWith(folder + path.sep) ? file.slice(folder.length) : undefined;
  return {
    label: `Python ${version}`,
    description: inside ? `.${inside}` : file,
    detail: `from ${origin}`,
    value: inside ? `\${workspaceFolder}${inside}` : file,
  };
}

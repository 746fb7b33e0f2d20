/** Links from a report to the lines that it names. The job may have run on another machine, or in another folder. */

import * as path from "node:path";
import * as vscode from "vscode";
import { html } from "../page";
import type { Place } from "./report";

export const OPEN_PLACE = "openPlace";

const MOST_NAMESAKES = 200;

export function link(place: Place, text = `${path.posix.basename(place.filename)}:${place.row}`) {
  const target = `command:rankwise.${OPEN_PLACE}?${encodeURIComponent(JSON.stringify([place.filename, place.row]))}`;
  return html`<a href="${target}" title="${place.filename}">${text}</a>`;
}

export async function openPlace(filename: string, row: number): Promise<void> {
  const uri = await find(filename);
  if (!uri) throw new Error(`${filename} is not on this machine, and no one file of the workspace fits it.`);
  const position = new vscode.Position(Math.max(0, row - 1), 0);
  const options = { selection: new vscode.Range(position, position), viewColumn: vscode.ViewColumn.One };
  // Unlike showTextDocument, this opens a log that is too large for extensions to read.
  await vscode.commands.executeCommand("vscode.open", uri, options);
}

async function find(filename: string): Promise<vscode.Uri | undefined> {
  const open = vscode.workspace.textDocuments.find(({ uri }) => uri.toString() === filename);
  if (open) return open.uri;
  if (path.isAbsolute(filename) && (await isFile(vscode.Uri.file(filename)))) return vscode.Uri.file(filename);
  if (/\/(site|dist)-packages\//.test(filename)) return undefined;
  const wanted = filename.split(/[/\\]/).reverse();
  const pattern = `**/${wanted[0]?.replace(/[*?[\]{}]/g, "?")}`;
  const namesakes = await vscode.workspace.findFiles(pattern, "**/{site-packages,node_modules}/**", MOST_NAMESAKES);
  const shared = namesakes.map(({ path }) => {
    const parts = path.split("/").reverse();
    const differs = wanted.findIndex((part, index) => part !== parts[index]);
    return differs < 0 ? wanted.length : differs;
  });
  const best = namesakes.filter((_, index) => shared[index] === Math.max(1, ...shared));
  return best.length === 1 ? best[0] : undefined;
}

function isFile(uri: vscode.Uri): Thenable<boolean> {
  return vscode.workspace.fs.stat(uri).then(
    ({ type }) => Boolean(type & vscode.FileType.File),
    () => false,
  );
}

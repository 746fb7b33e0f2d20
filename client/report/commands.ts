/** Explain This Log and Inspect Running Job. Each runs the command line's own command, and shows its report. */

import { execFile } from "node:child_process";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { homedir, tmpdir } from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { command } from "../commands";
import { chooseJob } from "../jobs";
import { Page } from "../page";
import { bundled } from "../python/bundle";
import { findInterpreter } from "../python/interpreter";
import { OPEN_PLACE, openPlace } from "./places";
import type { Report } from "./report";
import { view } from "./view";

const LONGEST_OUTPUT = 1 << 28;

export function registerReports(context: vscode.ExtensionContext): void {
  const page = new Page(context, "rankwise.report", [`rankwise.${OPEN_PLACE}`]);

  async function explainText({ document, selection }: vscode.TextEditor): Promise<void> {
    // Empty lines stand for what is before a selection, so that the report counts lines as the editor does.
    const text = selection.isEmpty
      ? document.getText()
      : "\n".repeat(selection.start.line) + document.getText(selection);
    const report = await reportOf(context, "Rankwise is reading the log", ["explain", "-"], text);
    if (report?.log) report.log.filename = document.uri.toString();
    if (report) page.show(`Report on ${path.basename(document.fileName)}`, view(report));
  }

  async function explainFiles(uris: vscode.Uri[]): Promise<void> {
    const paths = uris.map(({ fsPath }) => fsPath);
    const name = path.basename(paths[0] ?? "") + (paths.length > 1 ? ` and ${paths.length - 1} more` : "");
    const report = await reportOf(context, "Rankwise is reading the files", ["explain", ...paths]);
    if (report) page.show(`Report on ${name}`, view(report));
  }

  context.subscriptions.push(
    command(OPEN_PLACE, openPlace),
    // The Explorer passes what was clicked, and all that is selected.
    command("explainLog", async (_?: vscode.Uri, selected?: unknown) => {
      if (Array.isArray(selected) && selected.length) return explainFiles(selected);
      const editor = vscode.window.activeTextEditor;
      const isOnDisk = editor?.document.uri.scheme === "file" && !editor.document.isDirty;
      if (editor && !(isOnDisk && editor.selection.isEmpty)) return explainText(editor);
      const uris = editor ? [editor.document.uri] : (shownFile() ?? (await chooseFiles()));
      if (uris) await explainFiles(uris);
    }),
    command("inspectJob", async () => {
      const pid = await chooseJob(context, "Inspect Running Job");
      const report = pid && (await reportOf(context, "Rankwise is looking at the job", ["inspect", String(pid)]));
      if (report) page.show(`Job ${pid}`, view(report));
    }),
  );
}

/** A dump, or a very large log, has a tab and no editor that an extension can read. */
function shownFile(): vscode.Uri[] | undefined {
  const input = vscode.window.tabGroups.activeTabGroup.activeTab?.input;
  return input instanceof vscode.TabInputText || input instanceof vscode.TabInputCustom ? [input.uri] : undefined;
}

function chooseFiles(): Thenable<vscode.Uri[] | undefined> {
  const title = "Explain a folder of logs, dumps or reports";
  return vscode.window.showOpenDialog({ title, openLabel: "Explain", canSelectFiles: false, canSelectFolders: true });
}

/** Nothing if the user cancels. */
async function reportOf(
  context: vscode.ExtensionContext,
  title: string,
  words: string[],
  input = "",
): Promise<Report | undefined> {
  const python = await findInterpreter();
  const folder = await mkdtemp(path.join(tmpdir(), "rankwise-"));
  const file = path.join(folder, "report.json");
  const { command, args } = bundled(context, python, ...words, "--report", file);
  const cwd = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? homedir();
  const run = (token: vscode.CancellationToken) =>
    new Promise<boolean>((resolve, reject) => {
      const child = execFile(command, args, { cwd, maxBuffer: LONGEST_OUTPUT }, (error, _, stderr) => {
        if (token.isCancellationRequested || !error) resolve(!error);
        else reject(new Error(stderr.trim().replace(/^rankwise \w+: /, "") || error.message));
      });
      token.onCancellationRequested(() => child.kill());
      // It may have refused before it read anything, and then its own words are shown.
      child.stdin?.on("error", () => {}).end(input);
    });
  try {
    const options = { location: vscode.ProgressLocation.Notification, title, cancellable: true };
    const isDone = await vscode.window.withProgress(options, (_, token) => run(token));
    return isDone ? JSON.parse(await readFile(file, "utf8")) : undefined;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** Draws the user's eye to the report of a hang, which the adapter has written to the debug console. */

import * as vscode from "vscode";
import { asText } from "../errors";
import { type Hang, onEvent } from "./protocol";

export function registerHangReport(context: vscode.ExtensionContext): void {
  context.subscriptions.push(onEvent<Hang>("rankwise/hang", announce));
}

async function announce({ text, report }: Hang): Promise<void> {
  const showReport = () => vscode.commands.executeCommand("workbench.panel.repl.view.focus", { preserveFocus: true });
  const headline = asText(text.split("\n", 1)[0] ?? "");
  if (report.verdict !== "deadlock") {
    // The job may only be slow, so nothing is opened unasked.
    if (await vscode.window.showWarningMessage(headline, "Show Report")) await showReport();
    return;
  }
  await showReport();
  const [cause] = report.findings;
  if ((await vscode.window.showErrorMessage(headline, ...(cause ? ["Go to Likely Cause"] : []))) && cause) {
    const position = new vscode.Position(cause.location.row - 1, cause.location.column - 1);
    const selection = new vscode.Range(position, position);
    await vscode.window.showTextDocument(vscode.Uri.file(cause.filename), { selection });
  }
}

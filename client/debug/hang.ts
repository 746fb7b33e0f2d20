/** Draws the user's eye to the report of a hang, which the adapter has written to the debug console. */

import * as vscode from "vscode";
import { asText } from "../errors";
import { Page } from "../page";
import { OPEN_PLACE } from "../report/places";
import { view } from "../report/view";
import { type Hang, onEvent } from "./protocol";

export function registerHangReport(context: vscode.ExtensionContext): void {
  const page = new Page(context, "rankwise.report", [`rankwise.${OPEN_PLACE}`]);
  context.subscriptions.push(onEvent<Hang>("rankwise/hang", (hang) => announce(hang, page)));
}

async function announce({ text, report }: Hang, page: Page): Promise<void> {
  const showReport = () => page.show("Report on the debugged job", view(report));
  const headline = asText(text.split("\n", 1)[0] ?? "");
  if (report.verdict !== "deadlock") {
    // The job may only be slow, so nothing is opened unasked.
    if (await vscode.window.showWarningMessage(headline, "Show Report")) showReport();
    return;
  }
  await vscode.commands.executeCommand("workbench.panel.repl.view.focus", { preserveFocus: true });
  const [cause] = report.findings;
  const choice = await vscode.window.showErrorMessage(
    headline,
    ...(cause ? ["Go to Likely Cause"] : []),
    "Show Report",
  );
  if (choice === "Show Report") showReport();
  else if (choice && cause) {
    const position = new vscode.Position(cause.location.row - 1, cause.location.column - 1);
    const selection = new vscode.Range(position, position);
    await vscode.window.showTextDocument(vscode.Uri.file(cause.filename), { selection });
  }
}

/** The language server's state, in the status bar. */

import * as vscode from "vscode";
import type { Interpreter } from "./python/interpreter";

const CHOOSE_PYTHON = `command:workbench.action.openSettings?${encodeURIComponent('"rankwise.python"')}`;
const LINKS = `[Choose Python](${CHOOSE_PYTHON}) · [Restart](command:rankwise.restartServer) · [Output](command:rankwise.showOutput)`;

export class Status implements vscode.Disposable {
  private readonly item = vscode.window.createStatusBarItem("server", vscode.StatusBarAlignment.Right, 99);

  constructor() {
    this.item.name = "Rankwise";
    this.item.command = "rankwise.showOutput";
  }

  starting(): void {
    this.show("$(loading~spin) Rankwise", "Starting.");
  }

  running(python: Interpreter): void {
    const restricted = vscode.workspace.isTrusted ? "" : " Restricted Mode: the workspace's interpreters are not used.";
    this.show(
      `$(check) Rankwise (Python ${python.version})`,
      `Running on ${python.path}, from ${python.origin}.${restricted}`,
    );
  }

  failed(summary: string, detail: string): void {
    this.show(`$(error) Rankwise: ${summary}`, detail, new vscode.ThemeColor("statusBarItem.errorBackground"));
  }

  dispose(): void {
    this.item.dispose();
  }

  private show(text: string, detail: string, background?: vscode.ThemeColor): void {
    const tooltip = new vscode.MarkdownString().appendText(detail).appendMarkdown(`\n\n${LINKS}`);
    tooltip.isTrusted = {
      enabledCommands: ["workbench.action.openSettings", "rankwise.restartServer", "rankwise.showOutput"],
    };
    const accessibilityInformation = { label: `Rankwise: ${detail}` };
    Object.assign(this.item, { text, tooltip, accessibilityInformation, backgroundColor: background });
    this.item.show();
  }
}

/** Shows a failure together with the button that leads to its remedy. */

import * as vscode from "vscode";
import { NoPython } from "./python/interpreter";

export async function showError(error: unknown): Promise<void> {
  const message = error instanceof Error ? error.message : String(error);
  const remedies = error instanceof NoPython ? ["Choose Python"] : [];
  if (await vscode.window.showErrorMessage(asText(message), ...remedies)) {
    await vscode.commands.executeCommand("workbench.action.openSettings", "rankwise.python");
  }
}

/** Notifications turn `[text](target)` into a link, which a path or a program's value must not be able to make. */
export function asText(message: string): string {
  return message.replaceAll("](", "] (");
}

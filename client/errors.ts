/** Shows a failure together with the button that leads to its remedy. */

import * as vscode from "vscode";
import { NoPython } from "./python/interpreter";

export class NotStarted extends Error {
  override message = "Rankwise's language server could not start. Its output says why.";
}

export async function showError(error: unknown): Promise<void> {
  const message = error instanceof Error ? error.message : String(error);
  const remedies = error instanceof NoPython ? ["Choose Python"] : error instanceof NotStarted ? ["Show Output"] : [];
  if (await vscode.window.showErrorMessage(asText(message), ...remedies)) {
    await vscode.commands.executeCommand(error instanceof NoPython ? "rankwise.choosePython" : "rankwise.showOutput");
  }
}

/** Notifications turn `[text](target)` into a link, which a path or a program's value must not be able to make. */
export function asText(message: string): string {
  return message.replaceAll("](", "] (");
}

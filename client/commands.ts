/** Registers a command whose failure is shown as a plain message. */

import * as vscode from "vscode";
import { showError } from "./errors";

export function command<A extends unknown[]>(name: string, run: (...args: A) => unknown): vscode.Disposable {
  return vscode.commands.registerCommand(`rankwise.${name}`, async (...args: A) => {
    try {
      await run(...args);
    } catch (error) {
      void showError(error);
    }
  });
}

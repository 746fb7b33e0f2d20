/** How to run the copy of the `rankwise` command that the extension carries. */

import { execFile } from "node:child_process";
import { homedir } from "node:os";
import * as path from "node:path";
import type * as vscode from "vscode";
import type { Interpreter } from "./interpreter";

export interface CommandLine {
  command: string;
  args: string[];
}

/** `-I -S` hides the user's packages from us, so that neither side's versions matter to the other. */
export function bundled(context: vscode.ExtensionContext, python: Interpreter, ...words: string[]): CommandLine {
  const bytecode = path.join(context.globalStorageUri.fsPath, "bytecode");
  const program = context.asAbsolutePath(path.join("bundled", "libs"));
  return { command: python.path, args: ["-I", "-S", "-X", `pycache_prefix=${bytecode}`, program, ...words] };
}

/** Runs `rankwise doctor` and gives its JSON. Its exit code only says whether it found a problem. */
export function askDoctor<T>(context: vscode.ExtensionContext, python: Interpreter, ...words: string[]): Promise<T> {
  const { command, args } = bundled(context, python, "doctor", "--output-format", "json", ...words);
  return new Promise((resolve, reject) => {
    execFile(command, args, { cwd: homedir() }, (error, stdout, stderr) => {
      try {
        resolve(JSON.parse(stdout));
      } catch {
        reject(new Error(`rankwise doctor failed: ${stderr.trim().split("\n").at(-1) || error?.message}`));
      }
    });
  });
}

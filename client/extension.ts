/** The extension is thin: it finds Python, starts the server and the adapter, and draws what they say. */

import * as vscode from "vscode";
import { command } from "./commands";
import { registerArguments } from "./debug/arguments";
import { registerCompare } from "./debug/compare";
import { registerHangReport } from "./debug/hang";
import { registerLaunch } from "./debug/launch";
import { registerRanks } from "./debug/ranks";
import { registerDoctor } from "./doctor";
import { fixAll } from "./fixAll";
import { choosePython } from "./python/choosing";
import { watchInterpreter } from "./python/interpreter";
import { registerReports } from "./report/commands";
import { Server } from "./server";

let server: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const output = vscode.window.createOutputChannel("Rankwise", { log: true });
  server = new Server(context, output);
  const restart = () => server?.restart();
  context.subscriptions.push(
    output,
    command("restartServer", restart),
    command("showOutput", () => output.show(true)),
    command("fixAll", fixAll),
    command("choosePython", choosePython),
  );
  for (const register of [
    registerLaunch,
    registerArguments,
    registerRanks,
    registerCompare,
    registerHangReport,
    registerDoctor,
    registerReports,
  ]) {
    register(context);
  }
  watchInterpreter(context, restart);
  void restart();
}

export function deactivate(): Promise<void> | undefined {
  return server?.stop();
}

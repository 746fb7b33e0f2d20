/** Asks for the arguments of a script that argparse has turned away, and remembers them for the workspace. */

import * as path from "node:path";
import * as vscode from "vscode";
import { command } from "../commands";
import { asText } from "../errors";
import { type BadArguments, DEBUG_TYPE, onEvent } from "./protocol";

const REMEMBERED = "arguments";

export function registerArguments(context: vscode.ExtensionContext): void {
  context.subscriptions.push(
    onEvent<BadArguments>("rankwise/badArguments", (refusal, session) => offer(context, refusal, session)),
    vscode.debug.onDidStartDebugSession(({ type, configuration }) => {
      if (type !== DEBUG_TYPE || !configuration.argsAreRemembered) return;
      const how = "To change them, run Rankwise: Set Script Arguments.";
      vscode.debug.activeDebugConsole.appendLine(`rankwise: the arguments are ${configuration.args}. ${how}`);
    }),
    command("setArguments", async () => {
      const document = vscode.window.activeTextEditor?.document;
      if (document?.uri.scheme !== "file") throw new Error("Open the script whose arguments you want to set.");
      await ask(context, document.fileName, "Leave it empty for none.");
    }),
  );
}

/** What to add to a configuration that gives its script no arguments. */
export function rememberedArguments(context: vscode.ExtensionContext, configuration: vscode.DebugConfiguration) {
  const script = scriptOf(configuration);
  const args = script && leavesThemOpen(configuration) ? remembered(context)[script] : undefined;
  return args ? { args, argsAreRemembered: true } : {};
}

function remembered({ workspaceState }: vscode.ExtensionContext): Record<string, string> {
  return workspaceState.get(REMEMBERED, {});
}

/** A shell line or a shell script has the arguments written into it. */
function scriptOf({ program, module, cwd }: vscode.DebugConfiguration): string | undefined {
  if (typeof program !== "string") return module;
  return /\.(ba)?sh$/.test(program) ? undefined : path.resolve(cwd ?? "", program);
}

function leavesThemOpen({ args, argsAreRemembered }: vscode.DebugConfiguration): boolean {
  return argsAreRemembered || !args?.length;
}

async function offer(context: vscode.ExtensionContext, refusal: BadArguments, session: vscode.DebugSession) {
  const { configuration, workspaceFolder } = session;
  const script = scriptOf(configuration);
  if (!script) return;
  const message = asText(`${path.basename(script)}: ${refusal.message}`);
  if (!leavesThemOpen(configuration)) {
    if (
      await vscode.window.showErrorMessage(`${message}. Its arguments are "args" in launch.json.`, "Open launch.json")
    ) {
      await vscode.commands.executeCommand("workbench.action.debug.configure");
    }
    return;
  }
  if (!(await vscode.window.showErrorMessage(message, "Enter Arguments"))) return;
  if ((await ask(context, script, asText(refusal.usage.replace(/\s+/g, " ").slice(0, 400)))) === undefined) return;
  // VS Code keeps the session's own id and the like in keys that start with two underscores.
  const kept = Object.entries(configuration).filter(([key]) => !/^(__|args)/.test(key));
  await vscode.debug.startDebugging(workspaceFolder, Object.fromEntries(kept) as vscode.DebugConfiguration);
}

async function ask(context: vscode.ExtensionContext, script: string, prompt: string): Promise<string | undefined> {
  const args = await vscode.window.showInputBox({
    title: `Arguments of ${path.basename(script)}`,
    placeHolder: "As you would type them in a shell",
    prompt,
    value: remembered(context)[script],
    ignoreFocusOut: true,
  });
  if (args !== undefined)
    await context.workspaceState.update(REMEMBERED, { ...remembered(context), [script]: args.trim() });
  return args;
}

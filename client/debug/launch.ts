/** Completes a launch configuration, or makes one for the open file, and starts the adapter. */

import { homedir } from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { command } from "../commands";
import { showError } from "../errors";
import { chooseJob } from "../jobs";
import { bundled } from "../python/bundle";
import { findInterpreter } from "../python/interpreter";
import { rememberedArguments } from "./arguments";
import { chooseGpus, gpusForLaunch } from "./gpus";
import { DEBUG_TYPE } from "./protocol";

const SHELL_SCRIPT = /\.(ba)?sh$/;
const STARTS_ITS_OWN_RANKS = /(\bmp\.|\bmultiprocessing\.|(?<![.\w]))(spawn|start_processes)\(|\bnotebook_launcher\(/;

export function registerLaunch(context: vscode.ExtensionContext): void {
  context.subscriptions.push(
    vscode.debug.registerDebugConfigurationProvider(DEBUG_TYPE, {
      // F5 with no launch.json brings an empty configuration.
      resolveDebugConfiguration: (_folder, given) =>
        orCancel(async () => (given.type ? given : { ...given, ...forFile(vscode.window.activeTextEditor?.document) })),
      resolveDebugConfigurationWithSubstitutedVariables: (folder, given) =>
        orCancel(() => complete(context, folder, given)),
    }),
    vscode.debug.registerDebugAdapterDescriptorFactory(DEBUG_TYPE, {
      async createDebugAdapterDescriptor(session) {
        const adapter = bundled(context, await findInterpreter(session.workspaceFolder), "adapter");
        return new vscode.DebugAdapterExecutable(adapter.command, adapter.args, { cwd: homedir() });
      },
    }),
    command("debugAllRanks", async (uri?: vscode.Uri) => {
      const document = uri ? await vscode.workspace.openTextDocument(uri) : vscode.window.activeTextEditor?.document;
      const configuration = forFile(document);
      await vscode.debug.startDebugging(document && vscode.workspace.getWorkspaceFolder(document.uri), configuration);
    }),
    command("selectGpus", async () => chooseGpus(context, await findInterpreter())),
  );
}

function forFile(document: vscode.TextDocument | undefined): vscode.DebugConfiguration {
  const isScript = document?.languageId === "python" || SHELL_SCRIPT.test(document?.fileName ?? "");
  if (document?.uri.scheme !== "file" || !isScript) {
    throw new Error("Open the saved Python file, or the shell script, that starts your training, and try again.");
  }
  const code = document.getText().replace(/#.*/g, "");
  const spawns = document.languageId === "python" && STARTS_ITS_OWN_RANKS.test(code);
  return {
    type: DEBUG_TYPE,
    request: "launch",
    name: `All ranks of ${path.basename(document.fileName)}`,
    program: document.fileName,
    ...(spawns && { launcher: "python" }),
  };
}

async function complete(
  context: vscode.ExtensionContext,
  folder: vscode.WorkspaceFolder | undefined,
  given: vscode.DebugConfiguration,
): Promise<vscode.DebugConfiguration | undefined> {
  if (given.request === "attach") {
    const pid = given.pid ?? (await chooseJob(context, "Attach to a Job", true));
    return pid === undefined ? undefined : { ...given, pid };
  }
  const python = await findInterpreter(folder);
  const configuration: vscode.DebugConfiguration = { python: python.project, cwd: folder?.uri.fsPath, ...given };
  if (!choosesItsOwnGpus(given)) {
    const gpus = await gpusForLaunch(context, python);
    if (gpus === "cancelled") return undefined;
    configuration.gpus = gpus;
  }
  return { ...configuration, ...rememberedArguments(context, configuration) };
}

/** A shell line fixes its own number of ranks, which a choice made here would contradict. */
function choosesItsOwnGpus({ gpus, command, program, env }: vscode.DebugConfiguration): boolean {
  return [gpus, command, env?.CUDA_VISIBLE_DEVICES].some((value) => value !== undefined) || SHELL_SCRIPT.test(program);
}

/** An exception would make VS Code offer to open launch.json, which is not where these problems lie. */
async function orCancel<T>(resolve: () => Promise<T>): Promise<T | undefined> {
  try {
    return await resolve();
  } catch (error) {
    void showError(error);
    return undefined;
  }
}

/** Starts, restarts and stops the language server. */

import { homedir } from "node:os";
import * as vscode from "vscode";
import { LanguageClient, type LanguageClientOptions, State } from "vscode-languageclient/node";
import { showError } from "./errors";
import { bundled } from "./python/bundle";
import { findInterpreter, type Interpreter, NoPython } from "./python/interpreter";
import { Status } from "./status";

export class Server {
  private readonly status = new Status();
  private client: LanguageClient | undefined;
  /** Restarts take turns, so that quick changes of the interpreter cannot leave two servers. */
  private turn = Promise.resolve();

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly output: vscode.LogOutputChannel,
  ) {
    context.subscriptions.push(this.status);
  }

  restart(): Promise<void> {
    this.turn = this.stop().then(() => this.start());
    return this.turn;
  }

  stop(): Promise<void> {
    this.turn = this.turn.then(async () => {
      const client = this.client;
      this.client = undefined;
      if (client?.isRunning()) await client.dispose().catch((error) => this.output.warn(String(error)));
    });
    return this.turn;
  }

  private async start(): Promise<void> {
    this.status.starting();
    try {
      const python = await findInterpreter();
      this.output.info(`Using Python ${python.version} at ${python.path}, from ${python.origin}.`);
      const command = { ...bundled(this.context, python, "server"), options: { cwd: homedir() } };
      const client = new LanguageClient("rankwise", "Rankwise", command, this.options(python));
      client.onDidChangeState(({ newState }) => this.client === client && this.showState(newState, python));
      this.client = client;
      await client.start();
    } catch (error) {
      const message = error instanceof Error ? error.message : String(error);
      this.output.error(message);
      this.status.failed(error instanceof NoPython ? "no Python" : "stopped", message);
      // The client has shown its own failures already.
      if (!this.client) void showError(error);
    }
  }

  private options(python: Interpreter): LanguageClientOptions {
    return {
      documentSelector: [
        { scheme: "file", language: "python" },
        { scheme: "untitled", language: "python" },
        { scheme: "vscode-notebook-cell", language: "python" },
      ],
      initializationOptions: {
        python: python.project,
        showRanks: vscode.workspace.getConfiguration("rankwise").get("showRanks"),
      },
      synchronize: { configurationSection: "rankwise" },
      outputChannel: this.output,
    };
  }

  private showState(state: State, python: Interpreter): void {
    if (state === State.Running) this.status.running(python);
    else if (state === State.Starting) this.status.starting();
    else this.status.failed("stopped", "The language server has stopped. Its output says why.");
  }
}

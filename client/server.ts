/** Starts, restarts and stops the language server. */

import { homedir } from "node:os";
import * as vscode from "vscode";
import { LanguageClient, type LanguageClientOptions, State } from "vscode-languageclient/node";
import { NotStarted, showError } from "./errors";
import { bundled } from "./python/bundle";
import { findInterpreter, type Interpreter, NoPython } from "./python/interpreter";
import { type News, Status } from "./status";

const STOPPED = "The language server has stopped. Its output says why.";

/** The library shows its own errors in pop-ups, stack and all. They belong in the output. */
class QuietClient extends LanguageClient {
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }

  override info(message: string, data?: unknown): void {
    super.info(message, data, false);
  }
}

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
      const client = new QuietClient("rankwise", "Rankwise", command, this.options(python));
      client.onDidChangeState(({ newState }) => this.client === client && this.showState(newState, python));
      client.onNotification("rankwise/status", (news: News) => {
        if (this.client === client) this.status.hear(news);
      });
      this.client = client;
      await client.start();
    } catch (error) {
      const message = error instanceof Error ? error.message : String(error);
      this.output.error(message);
      if (error instanceof NoPython) this.status.failed("no Python", message);
      else this.status.failed("stopped", STOPPED);
      void showError(error instanceof NoPython ? error : new NotStarted());
    }
  }

  private options(python: Interpreter): LanguageClientOptions {
    const settings = vscode.workspace.getConfiguration("rankwise");
    return {
      documentSelector: [
        { scheme: "file", language: "python" },
        { scheme: "untitled", language: "python" },
        { scheme: "vscode-notebook-cell", language: "python" },
        { scheme: "file", pattern: "**/{pyproject,rankwise}.toml" },
      ],
      initializationOptions: {
        python: python.project,
        showRanks: settings.get("showRanks"),
        scope: settings.get("scope"),
        status: true,
      },
      // Not the whole section: a change of the interpreter would be sent to the server that is stopping for it.
      synchronize: { configurationSection: ["rankwise.showRanks", "rankwise.scope"] },
      initializationFailedHandler: () => false,
      outputChannel: this.output,
    };
  }

  private showState(state: State, python: Interpreter): void {
    if (state === State.Running) this.status.running(python);
    else if (state === State.Starting) this.status.starting();
    else this.status.failed("stopped", STOPPED);
  }
}

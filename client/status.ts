/** The language server's state, in the status bar. */

import * as vscode from "vscode";
import type { Interpreter } from "./python/interpreter";

const LINKS = { "Choose Python": "choosePython", Restart: "restartServer", Output: "showOutput" };

/** The server's `rankwise/status` notification. */
export interface News {
  files: number;
  busy: boolean;
  leftOut: string[];
}

export class Status implements vscode.Disposable {
  private readonly item = vscode.window.createStatusBarItem("server", vscode.StatusBarAlignment.Right, 99);
  private python: Interpreter | undefined;
  private news: News | undefined;

  constructor() {
    this.item.name = "Rankwise";
    this.item.command = "rankwise.showOutput";
  }

  starting(): void {
    this.python = this.news = undefined;
    this.show("$(loading~spin) Rankwise", ["Starting."]);
  }

  running(python: Interpreter): void {
    this.python = python;
    this.refresh();
  }

  hear(news: News): void {
    this.news = news;
    this.refresh();
  }

  failed(summary: string, detail: string): void {
    this.python = undefined;
    this.show(`$(error) Rankwise: ${summary}`, [detail], new vscode.ThemeColor("statusBarItem.errorBackground"));
  }

  dispose(): void {
    this.item.dispose();
  }

  private refresh(): void {
    const { python, news } = this;
    if (!python) return;
    const restricted = vscode.workspace.isTrusted ? "" : " Restricted Mode: the workspace's interpreters are not used.";
    const files = news?.files === 1 ? "1 file" : `${news?.files.toLocaleString("en")} files`;
    const gaps = news?.leftOut ?? [];
    this.show(`$(${gaps.length ? "info" : "check"}) Rankwise (Python ${python.version})`, [
      `Running on ${python.path}, from ${python.origin}.${restricted}`,
      ...(news?.files ? [`${news.busy ? "Checking" : "Checked"} ${files} in the workspace.`] : []),
      ...gaps,
    ]);
  }

  private show(text: string, paragraphs: string[], background?: vscode.ThemeColor): void {
    const tooltip = new vscode.MarkdownString();
    for (const paragraph of paragraphs) tooltip.appendText(paragraph).appendMarkdown("\n\n");
    const links = Object.entries(LINKS).map(([label, name]) => `[${label}](command:rankwise.${name})`);
    tooltip.appendMarkdown(links.join(" · "));
    tooltip.isTrusted = { enabledCommands: Object.values(LINKS).map((name) => `rankwise.${name}`) };
    const accessibilityInformation = { label: `Rankwise: ${paragraphs.join(" ")}` };
    Object.assign(this.item, { text, tooltip, accessibilityInformation, backgroundColor: background });
    this.item.show();
  }
}

/** A read-only page beside the editor. It runs no script, and what is put into it stays text. */

import * as vscode from "vscode";

class Markup {
  constructor(readonly source: string) {}
}

type Content = string | Markup | Content[];

/** A template whose values are escaped, unless they were made by this template themselves. */
export function html(parts: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(String.raw({ raw: parts }, ...values.map(render)));
}

function render(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (Array.isArray(content)) return content.map(render).join("");
  return String(content).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export class Page {
  private panel: vscode.WebviewPanel | undefined;

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly kind: string,
    /** The only commands that its links may run. */
    private readonly commands: string[] = [],
  ) {}

  show(title: string, body: Markup): void {
    const media = vscode.Uri.joinPath(this.context.extensionUri, "client", "media");
    if (!this.panel) {
      const beside = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
      this.panel = vscode.window.createWebviewPanel(this.kind, title, beside, {
        localResourceRoots: [media],
        enableCommandUris: this.commands,
        enableFindWidget: true,
      });
      this.panel.iconPath = vscode.Uri.joinPath(media, "icon.png");
      this.panel.onDidDispose(() => {
        this.panel = undefined;
      });
    }
    const { webview } = this.panel;
    const style = webview.asWebviewUri(vscode.Uri.joinPath(media, "page.css")).toString();
    this.panel.title = title;
    webview.html = html`<!DOCTYPE html>
      <html lang="en">
        <head>
          <meta charset="utf-8">
          <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src ${webview.cspSource}">
          <link rel="stylesheet" href="${style}">
        </head>
        <body>${body}</body>
      </html>`.source;
    this.panel.reveal(undefined, true);
  }
}

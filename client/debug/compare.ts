/** Compare Across Ranks: the adapter computes, and this draws its table. */

import * as vscode from "vscode";
import { command } from "../commands";
import { html, Page } from "../page";
import { activeSession, type Comparison, type Observed, onEvent } from "./protocol";

/** What the Variables view hands to a command of its context menu. */
interface Clicked {
  variable?: { name: string; evaluateName?: string };
}

export function registerCompare(context: vscode.ExtensionContext): void {
  const page = new Page(context, "rankwise.comparison");
  let last = "model";

  function ask(): Thenable<string | undefined> {
    const editor = vscode.window.activeTextEditor;
    return vscode.window.showInputBox({
      title: "Compare Across Ranks",
      prompt: "An expression to evaluate on every rank: a value, a tensor, or a model.",
      value: editor?.document.getText(editor.selection).trim() || last,
    });
  }

  context.subscriptions.push(
    onEvent<Observed>("rankwise/observation", ({ comparison }) =>
      page.show(`${comparison.expression} across ranks`, table(comparison)),
    ),
    command("compareAcrossRanks", async (clicked?: Clicked) => {
      const session = activeSession();
      const expression = clicked?.variable?.evaluateName ?? clicked?.variable?.name ?? (await ask());
      if (!expression) return;
      last = expression;
      const focus = vscode.debug.activeStackItem;
      const frameId = focus instanceof vscode.DebugStackFrame ? focus.frameId : undefined;
      const comparison: Comparison = await vscode.window.withProgress(
        { location: vscode.ProgressLocation.Window, title: "Comparing across ranks" },
        () => session.customRequest("rankwise/compare", { expression, frameId }),
      );
      page.show(`${expression} across ranks`, table(comparison));
    }),
  );
}

function table({ summary, columns, rows, notes, taken, warning }: Comparison) {
  const varies = columns.map((_, column) => new Set(rows.map((row) => row.cells[column])).size > 1);
  const classes = (cell: string, column: number) =>
    `${varies[column] ? "differs" : ""} ${/^\S{1,14}$/.test(cell) ? "figure" : ""}`;
  const lines = rows.map(
    ({ label, odd, cells }) => html`
      <tr class="${odd ? "odd" : ""}">
        <th scope="row">${label}${odd ? html`<span class="badge">odd</span>` : ""}</th>
        ${cells.map((cell, column) => html`<td class="${classes(cell, column)}">${cell}</td>`)}
      </tr>`,
  );
  return html`
    <h1>${summary}</h1>
    ${warning ? html`<p class="apart">${warning}</p>` : ""}
    <table class="values">
      <thead><tr><th></th>${columns.map((name) => html`<th scope="col">${name}</th>`)}</tr></thead>
      <tbody>${lines}</tbody>
    </table>
    ${notes.filter((note) => note !== warning).map((note) => html`<p class="note">${note}</p>`)}
    <p class="note">${taken} This page does not follow the ranks as they move on.</p>`;
}

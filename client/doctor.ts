/** Runs `rankwise doctor`, and shows each check with its remedy. */

import * as vscode from "vscode";
import { command } from "./commands";
import { html, Page } from "./page";
import { askDoctor } from "./python/bundle";
import { findInterpreter } from "./python/interpreter";

interface Check {
  name: string;
  status: keyof typeof STATUSES;
  message: string;
  remedy?: string | null;
}

/** In the order in which they are shown. */
const STATUSES = { error: "error", warning: "warning", skipped: "not checked", ok: "ok" };

export function registerDoctor(context: vscode.ExtensionContext): void {
  const page = new Page(context, "rankwise.doctor");
  context.subscriptions.push(
    command("doctor", async () => {
      if (!vscode.workspace.isTrusted)
        throw new Error("Checking the machine runs torch, so it needs a trusted workspace.");
      const python = await findInterpreter();
      const { checks } = await vscode.window.withProgress(
        {
          location: vscode.ProgressLocation.Notification,
          title: "Rankwise is checking this machine, on two real ranks",
        },
        () => askDoctor<{ checks: Check[] }>(context, python, "--python", python.project),
      );
      page.show("Rankwise Doctor", report(checks, python.project));
    }),
  );
}

function report(checks: Check[], python: string) {
  const problems = checks.filter(({ status }) => status === "error" || status === "warning").length;
  const skipped = checks.filter(({ status }) => status === "skipped").length;
  const verdict = problems === 1 ? "1 problem found" : `${problems || "No"} problems found`;
  const order = Object.keys(STATUSES);
  const rows = checks
    .toSorted((a, b) => order.indexOf(a.status) - order.indexOf(b.status))
    .map(
      ({ name, status, message, remedy }) => html`
        <tr>
          <th class="${status}">${STATUSES[status]}</th>
          <th scope="row">${name}</th>
          <td>${message}${remedy ? html`<p class="note">${forEditor(remedy)}</p>` : ""}</td>
        </tr>`,
    );
  return html`
    <h1>${verdict}${skipped ? `; ${skipped} of the checks could not run` : ""}</h1>
    <table class="checks">${rows}</table>
    <p class="note">Checked with ${python}.</p>`;
}

/** The remedies are written for the command line. */
function forEditor(remedy: string): string {
  return remedy.replace(/`?--python`?/g, "the command “Rankwise: Choose Python”, or the setting rankwise.python");
}

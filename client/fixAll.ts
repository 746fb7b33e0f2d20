/** Applies all safe fixes of the active script or notebook. */

import * as vscode from "vscode";

export async function fixAll(): Promise<void> {
  const notebook = vscode.window.activeNotebookEditor?.notebook;
  // A notebook's cells are one program, so any of them answers for all.
  const documents = notebook?.getCells().map((cell) => cell.document) ?? [vscode.window.activeTextEditor?.document];
  const document = documents.find((each) => each?.languageId === "python");
  const versions = () => documents.map((each) => each?.version).join();
  const before = versions();
  const actions = document
    ? await vscode.window.withProgress(
        { location: vscode.ProgressLocation.Window, title: "Rankwise: checking the fixes" },
        () =>
          vscode.commands.executeCommand<vscode.CodeAction[]>(
            "vscode.executeCodeActionProvider",
            document.uri,
            new vscode.Range(0, 0, 0, 0),
            "source.fixAll.rankwise",
          ),
      )
    : [];
  if (versions() !== before) throw new Error("Rankwise applied no fix, since the file changed meanwhile.");
  const edit = actions[0]?.edit;
  if (edit) await vscode.workspace.applyEdit(edit);
  else void vscode.window.showInformationMessage("Rankwise has no safe fix to apply here.");
}

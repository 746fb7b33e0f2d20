/** The Ranks view, and the switch between stepping all ranks and one. */

import * as vscode from "vscode";
import { command } from "../commands";
import { activeSession, type Group, onEvent, type Rank, type Ranks, type Stepping } from "./protocol";

/** A group of ranks, or one rank of it. */
interface Row {
  group: Group;
  rank?: Rank;
}

const ICONS: Record<Group["state"], [string, string]> = {
  running: ["play", "debugIcon.startForeground"],
  stopped: ["debug-pause", "debugIcon.pauseForeground"],
  blocked: ["watch", "list.warningForeground"],
  exited: ["circle-slash", "disabledForeground"],
};

export function registerRanks(context: vscode.ExtensionContext): void {
  const bySession = new Map<string | undefined, Ranks>();
  const current = () => bySession.get(vscode.debug.activeDebugSession?.id);
  const changed = new vscode.EventEmitter<undefined>();
  const view = vscode.window.createTreeView<Row>("rankwise.ranks", {
    treeDataProvider: {
      onDidChangeTreeData: changed.event,
      getChildren: (row) =>
        row ? row.group.ranks.map((rank) => ({ ...row, rank })) : current()?.groups.map((group) => ({ group })),
      getTreeItem: (row) => item(row, current()?.attached),
    },
  });

  function redraw(): void {
    const ranks = current();
    const thread = vscode.debug.activeStackItem?.threadId;
    const focused = ranks?.groups.flatMap((group) => group.ranks).find((rank) => rank.threadId === thread);
    const moved = ranks?.stepping === "one" ? (focused ? `${focused.name} only` : "one rank") : "all";
    view.description = ranks && (ranks.attached ? "attached, F5 looks again" : `steps move ${moved}`);
    view.message = ranks?.warning ?? undefined;
    void vscode.commands.executeCommand("setContext", "rankwise.stepping", ranks?.attached ? "none" : ranks?.stepping);
    changed.fire(undefined);
  }

  const setStepping = (stepping: Stepping) => activeSession().customRequest("rankwise/setStepping", { stepping });
  context.subscriptions.push(
    view,
    changed,
    onEvent<Ranks>("rankwise/ranksChanged", (ranks, session) => {
      bySession.set(session.id, ranks);
      redraw();
      if (ranks.groups.some((group) => hasStack(group, ranks.attached))) void unfoldOnce(context);
    }),
    vscode.debug.onDidTerminateDebugSession((session) => bySession.delete(session.id) && redraw()),
    vscode.debug.onDidChangeActiveDebugSession(redraw),
    vscode.debug.onDidChangeActiveStackItem(redraw),
    command("focusRank", (rank: number, threadId?: number) =>
      activeSession().customRequest("rankwise/focus", { rank, threadId }),
    ),
    command("stepOneRank", () => setStepping("one")),
    command("stepAllRanks", () => setStepping("all")),
  );
}

/** VS Code folds every view that an extension adds to the debug sidebar. After that, the user's choice stands. */
async function unfoldOnce({ workspaceState }: vscode.ExtensionContext): Promise<void> {
  if (workspaceState.get("ranksUnfolded")) return;
  await workspaceState.update("ranksUnfolded", true);
  await vscode.commands.executeCommand("rankwise.ranks.focus", { preserveFocus: true });
}

/** In an attached session a running rank has one too, from the last look. */
function hasStack({ state }: Group, attached = false): boolean {
  return state === "stopped" || state === "blocked" || (attached && state === "running");
}

function item({ group, rank }: Row, attached = false): vscode.TreeItem {
  const ranks = rank ? [rank] : group.ranks;
  const focused = ranks.find(({ threadId }) => threadId === vscode.debug.activeStackItem?.threadId);
  const row = new vscode.TreeItem(rank ? rank.name : group.label);
  // Groups start folded, so that 32 ranks in two places take two lines.
  if (ranks.length > 1) row.collapsibleState = vscode.TreeItemCollapsibleState.Collapsed;
  // The workers of two loaders have the same names.
  const id = group.companions ? `${group.label}/${group.ranks[0]?.pid}` : group.label;
  row.id = rank ? `${id}/${rank.pid}` : id;
  if (rank) {
    row.description = `pid ${rank.pid}`;
    row.iconPath = new vscode.ThemeIcon(focused ? "arrow-right" : "blank");
  } else {
    const [icon, color] = ICONS[group.state];
    // The icon says that much, and the sidebar is narrow.
    row.description = group.description.replace(/^waiting (?=in )/, "");
    row.iconPath = new vscode.ThemeIcon(icon, new vscode.ThemeColor(color));
  }
  const place = group.place && `${group.place.filename}:${group.place.row} in ${group.place.function}`;
  row.tooltip = [`${row.label}: ${group.description}`, place].filter(Boolean).join("\n");
  if (hasStack(group, attached)) {
    const target = focused ?? ranks[0];
    row.command = { title: "Focus", command: "rankwise.focusRank", arguments: [target?.rank, target?.threadId] };
  }
  return row;
}

/** The adapter's own requests and events, as docs/debug-protocol.md describes them. */

import * as vscode from "vscode";
import type { Report } from "../report/report";

export const DEBUG_TYPE = "rankwise";

export type Stepping = "all" | "one";

export interface Place {
  filename: string;
  row: number;
  function: string;
}

export interface Rank {
  rank: number;
  name: string;
  threadId: number | null;
  pid: number;
}

export interface Group {
  label: string;
  state: "running" | "stopped" | "blocked" | "exited";
  description: string;
  collective: string | null;
  place: Place | null;
  point: string | null;
  companions: boolean;
  ranks: Rank[];
}

export interface Ranks {
  worldSize: number;
  stepping: Stepping;
  groups: Group[];
  warning: string | null;
  /** The session only reads a job that runs under `rankwise run`. */
  attached?: boolean;
}

export interface Comparison {
  expression: string;
  same: boolean;
  summary: string;
  columns: string[];
  rows: { label: string; ranks: number[]; odd: boolean; cells: string[] }[];
  notes: string[];
  taken: string;
  warning: string | null;
}

/** The ranks have stopped for "Non-finite values" or "Replicas diverge". */
export interface Observed {
  comparison: Comparison;
}

export interface BadArguments {
  message: string;
  usage: string;
}

export interface Hang {
  text: string;
  report: Report;
}

export function activeSession(): vscode.DebugSession {
  const session = vscode.debug.activeDebugSession;
  if (session?.type !== DEBUG_TYPE) throw new Error("This needs a Rankwise debug session: run Debug All Ranks first.");
  return session;
}

export function onEvent<T>(name: string, listener: (body: T, session: vscode.DebugSession) => void): vscode.Disposable {
  return vscode.debug.onDidReceiveDebugSessionCustomEvent(({ session, event, body }) => {
    if (session.type === DEBUG_TYPE && event === name) listener(body, session);
  });
}

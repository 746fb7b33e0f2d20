/** The user's jobs that are running on this machine. */

import { execFile } from "node:child_process";
import { homedir } from "node:os";
import { promisify } from "node:util";
import * as vscode from "vscode";
import { bundled } from "./python/bundle";
import { findInterpreter } from "./python/interpreter";

interface Job {
  pid: number;
  ranks: number;
  watched: boolean;
  command: string;
  cwd: string | null;
}

/** The process id of the only job, or of the one that the user picks. */
export async function chooseJob(
  context: vscode.ExtensionContext,
  title: string,
  onlyWatched = false,
): Promise<number | undefined> {
  const { command, args } = bundled(context, await findInterpreter(), "inspect", "--list", "--output-format", "json");
  const all: Job[] = JSON.parse((await promisify(execFile)(command, args, { cwd: homedir() })).stdout);
  const jobs = all.filter(({ watched }) => watched || !onlyWatched);
  if (!jobs.length)
    throw new Error(`No job of yours is running on this machine${onlyWatched ? " under rankwise run" : ""}.`);
  if (jobs.length === 1) return jobs[0]?.pid;
  const items = jobs.map(({ pid, ranks, watched, command, cwd }) => ({
    pid,
    // A quick pick would turn `$(name)` into an icon.
    label: command.replaceAll("$(", "$ ("),
    description: `pid ${pid}, ${ranks} ${ranks === 1 ? "rank" : "ranks"}${watched ? ", watched" : ""}`,
    detail: cwd?.replaceAll("$(", "$ (") ?? "",
  }));
  return (await vscode.window.showQuickPick(items, { title, matchOnDescription: true }))?.pid;
}

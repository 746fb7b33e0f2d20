/** Asks which of a shared machine's GPUs to use, and remembers the answer for the workspace. */

import * as vscode from "vscode";
import { askDoctor } from "../python/bundle";
import type { Interpreter } from "../python/interpreter";

interface Gpu {
  index: number;
  uuid: string;
  name: string;
  free_mib: number | null;
  total_mib: number | null;
}

const REMEMBERED = "gpus";

/** The indices to launch on; none means the CPU. On a machine without GPUs the adapter is left to decide. */
export async function gpusForLaunch(
  context: vscode.ExtensionContext,
  python: Interpreter,
): Promise<number[] | undefined | "cancelled"> {
  const present = await list(context, python);
  if (present.length === 0) return undefined;
  const chosen = stillFree(context.workspaceState.get<Gpu[]>(REMEMBERED), present) ?? (await ask(context, present));
  return chosen?.map((gpu) => gpu.index) ?? "cancelled";
}

export async function chooseGpus(context: vscode.ExtensionContext, python: Interpreter): Promise<void> {
  const present = await list(context, python);
  if (present.length > 0) await ask(context, present);
  else void vscode.window.showInformationMessage("nvidia-smi shows no GPU here, so the ranks run on the CPU.");
}

async function list(context: vscode.ExtensionContext, python: Interpreter): Promise<Gpu[]> {
  return (await askDoctor<{ gpus: Gpu[] }>(context, python, "--list-gpus")).gpus;
}

/** The earlier choice, unless one of its GPUs is gone or somebody has since taken half of what was free on it. */
function stillFree(remembered: Gpu[] | undefined, present: Gpu[]): Gpu[] | undefined {
  const free = present.filter((now) =>
    remembered?.some((then) => now.uuid === then.uuid && (now.free_mib ?? 0) >= (then.free_mib ?? 0) / 2),
  );
  return free.length === remembered?.length ? free : undefined;
}

async function ask(context: vscode.ExtensionContext, present: Gpu[]): Promise<Gpu[] | undefined> {
  const freest = present.toSorted((a, b) => (b.free_mib ?? 0) - (a.free_mib ?? 0)).slice(0, 2);
  const suggested = stillFree(context.workspaceState.get<Gpu[]>(REMEMBERED), present) ?? freest;
  const items = present.map((gpu) => ({
    label: `GPU ${gpu.index}`,
    description: [memory(gpu), gpu.name].join(" · "),
    picked: suggested.includes(gpu),
    gpu,
  }));
  const picked = await vscode.window.showQuickPick(items, {
    title: "Select GPUs",
    placeHolder: "One rank runs on each. Pick none to run on the CPU.",
    canPickMany: true,
    ignoreFocusOut: true,
  });
  const chosen = picked && present.filter((gpu) => picked.some((item) => item.gpu === gpu));
  if (chosen) await context.workspaceState.update(REMEMBERED, chosen);
  return chosen;
}

function memory({ free_mib, total_mib }: Gpu): string {
  if (free_mib === null || total_mib === null) return "free memory unknown";
  return `${(free_mib / 1024).toFixed(1)} of ${(total_mib / 1024).toFixed(0)} GiB free`;
}

/** Who waits for whom: a column of boxes with arrows beside it, and a map with a square for each rank. */

import { html } from "../page";
import { link } from "./places";
import type { Box } from "./report";

/** In pixels, as `.box` has it in page.css with its margin. */
const ROW = 56;
const LANE = 11;
const HEAD = 16;
const MOST_SQUARES = 4096;
const FEWEST_SQUARES = 9;
const ROLES = { suspect: "suspect", waiting: "waits", other: "does not wait", unseen: "not seen" };

export function picture(boxes: Box[]) {
  const rows = boxes.map(({ ranks, label, role, doing, place, waits_for }) => {
    const awaited = waits_for.map((index) => boxes[index]?.label).join(" and ");
    return html`
      <li class="box ${role}" title="${label}: ${doing}${awaited ? `, waiting for ${awaited}` : ""}">
        <div>
          <b>${label}</b>
          ${ranks.length > 4 ? html`<span class="note">${String(ranks.length)} ranks</span>` : ""}
          ${role === "suspect" ? html`<span class="badge">suspect</span>` : ""}
        </div>
        <div><code>${doing}</code>${place ? link(place) : ""}</div>
      </li>`;
  });
  return html`<div class="picture">${arrows(boxes)}<ol>${rows}</ol></div>${map(boxes)}`;
}

/** All the arrows to one box share a lane, so that there are never more lanes than boxes. */
function arrows(boxes: Box[]) {
  const edges = boxes.flatMap(({ waits_for }, from) => waits_for.map((to) => ({ from, to })));
  const reach = (box: number) =>
    Math.max(...edges.filter(({ to }) => to === box).map(({ from }) => Math.abs(from - box)));
  const lanes = [...new Set(edges.map(({ to }) => to))].sort((a, b) => reach(a) - reach(b));
  if (!lanes.length) return "";
  const width = HEAD + lanes.length * LANE;
  const paths = edges.map(({ from, to }) => {
    const x = width - HEAD - lanes.indexOf(to) * LANE - 4;
    const [start, end] = [from * ROW + 34, to * ROW + 16];
    const turn = Math.sign(end - start) * 6;
    const line = `M${width} ${start}H${x + 6}q-6 0 -6 ${turn}V${end - turn}q0 ${turn} 6 ${turn}H${width - 6}`;
    const kind = boxes[to]?.role ?? "";
    return html`<g class="arrow ${kind}"><path d="${line}"/><path class="head" d="M${String(width)} ${String(end)}l-8 -4v8z"/></g>`;
  });
  return html`<svg width="${String(width)}" height="${String(boxes.length * ROW)}" aria-hidden="true">${paths}</svg>`;
}

function map(boxes: Box[]) {
  const ranks = boxes.flatMap((box) => box.ranks.map((rank) => ({ rank, box }))).sort((a, b) => a.rank - b.rank);
  if (ranks.length < FEWEST_SQUARES || ranks.length > MOST_SQUARES) return "";
  const squares = ranks.map(
    ({ rank, box }) => html`<i class="${box.role}" title="rank ${String(rank)}: ${box.doing}"></i>`,
  );
  const legend = [...new Set(boxes.map(({ role }) => role))].map((role) => html`<i class="${role}"></i>${ROLES[role]}`);
  return html`
    <div class="map ${ranks.length > 128 ? "large" : ""}">${squares}</div>
    <p class="note legend">One square for each rank, in order: ${legend}</p>`;
}

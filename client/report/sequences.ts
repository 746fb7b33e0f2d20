/** The ranks' last collectives in one group, side by side. */

import { html } from "../page";
import { link } from "./places";
import type { Cell, Sequence } from "./report";

export function sequence({ group, numbers, first_difference, columns, ranks_left_out }: Sequence) {
  const rows = numbers.map((number, row) => {
    const isFirst = number === first_difference;
    const skips = row > 0 && number !== (numbers[row - 1] ?? 0) + 1;
    return html`
      ${skips ? html`<tr><td class="note" colspan="${String(columns.length + 1)}">…</td></tr>` : ""}
      <tr class="${isFirst ? "odd" : ""}">
        <th scope="row">#${String(number)}${isFirst ? html`<br><span class="badge">first difference</span>` : ""}</th>
        ${cellsOf(columns, row)}
      </tr>`;
  });
  const heads = columns.map(({ label }) => html`<th scope="col" title="${label}"><div>${label}</div></th>`);
  return html`
    <h2>Last collectives in ${group}</h2>
    <div class="scrolls">
      <table class="sequence"><thead><tr><th></th>${heads}</tr></thead><tbody>${rows}</tbody></table>
    </div>
    ${ranks_left_out ? html`<p class="note">${String(ranks_left_out)} more ranks differ in other ways.</p>` : ""}`;
}

/** A row on which all ranks agree is written once, so that the others stand out. */
function cellsOf(columns: Sequence["columns"], row: number) {
  const cells = columns.map(({ cells }) => cells[row]);
  const agree = cells.length > 1 && new Set(cells.map((each) => JSON.stringify(each))).size === 1;
  if (agree) return html`<td class="shared" colspan="${String(cells.length)}">${cell(cells[0])}</td>`;
  return cells.map((each) => html`<td>${cell(each)}</td>`);
}

function cell(each: Cell | undefined) {
  if (!each) return "";
  const { state, collective, place } = each;
  const remark =
    state === "finished" && collective
      ? ""
      : html`<span class="${state === "unfinished" ? "warning" : "note"}">${state}</span>`;
  return html`${collective ? html`<code>${collective}</code> ` : ""}${place ? link(place) : ""} ${remark}`;
}

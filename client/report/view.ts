/** The page of a report: the verdict and what to do, then the evidence, and last the whole text. */

import * as path from "node:path";
import { html } from "../page";
import { picture } from "./picture";
import { link } from "./places";
import type { Finding, Observation, Place, Report } from "./report";
import { sequence } from "./sequences";

const MOST_SUSPECTS = 8;
const MOST_FINDINGS = 3;
const LONGEST_ERROR = 200;
/** A traceback's `File "/a/train.py", line 4`, and the report's own `train.py:4`. */
const PLACE = /(File "[^"\n]+", line \d+|[\w.-]+\.py:\d+)/;

export function view(report: Report) {
  const [headline = "", ...lines] = report.text.trimEnd().split("\n");
  const hasWaits = report.waits.some(({ waits_for }) => waits_for.length);
  // A failure with no cause has no remedy of ours, and a line that looks like one is the program's.
  const hasAdvice = report.verdict !== "failure" || Boolean(report.cause);
  const facts = [...suspects(report), ...error(report), ...(hasAdvice ? advice(lines) : []), ...findings(report)];
  if (report.log) facts.push(fact("In the log", link(report.log, `line ${report.log.row}`)));
  if (report.verified) facts.push(fact("Checks", withCode(report.verified)));
  return html`
    <h1>${headline}</h1>
    <dl>${facts}</dl>
    ${report.observations.map(observation)}
    ${report.waits.length > 1 || hasWaits ? html`<h2>${hasWaits ? "Who waits for whom" : "The ranks"}</h2>${picture(report.waits)}` : ""}
    ${report.sequences.map(sequence)}
    ${lines.length ? html`<h2>The whole report</h2><pre>${linked(lines.join("\n"), report)}</pre>` : ""}`;
}

function fact(name: string, value: ReturnType<typeof html> | string) {
  return html`<dt>${name}</dt><dd>${value}</dd>`;
}

function suspects({ suspects, ranks }: Report) {
  const rows = suspects.slice(0, MOST_SUSPECTS).map((number) => {
    const { host, pid, stack } = ranks.find(({ rank }) => rank === number) ?? {};
    const place = stack?.[0];
    const at = place ? html`, at ${link(place)} in ${place.function ?? ""}` : "";
    return html`<div><b>rank ${String(number)}</b>${host ? ` on ${host}` : ""}${pid ? ` (pid ${pid})` : ""}${at}</div>`;
  });
  const more = suspects.length > MOST_SUSPECTS ? `and ${suspects.length - MOST_SUSPECTS} more` : "";
  return rows.length ? [fact(rows.length > 1 ? "Suspects" : "Suspect", html`${rows}${more}`)] : [];
}

function error({ ranks, first_rank, suspects }: Report) {
  const message = ranks.find(({ rank }) => rank === first_rank)?.error?.split("\n", 1)[0];
  // After a timeout, the error is that of a rank which only waited.
  if (!message || !suspects.some((rank) => rank === first_rank)) return [];
  return [fact("Error", message.length > LONGEST_ERROR ? `${message.slice(0, LONGEST_ERROR)} …` : message)];
}

function advice(lines: string[]) {
  return ["Cause", "Remedy"].flatMap((name) => {
    const line = lines.findLast((each) => each.startsWith(`${name}: `));
    return line ? [fact(name, withCode(line.slice(name.length + 2)))] : [];
  });
}

function findings({ findings }: Report) {
  return findings.slice(0, MOST_FINDINGS).map(inSource);
}

function inSource({ filename, location, rule, message }: Finding) {
  const where = link({ filename, row: location.row });
  return fact("In the source", html`${where} ${withCode(message)} <span class="note">${rule}</span>`);
}

function observation({ kind, step, message, place, remedy, finding }: Observation) {
  const facts = [fact("Seen", withCode(message))];
  if (place) facts.push(fact("At", html`${link(place)} in ${place.function ?? ""}`));
  if (finding) facts.push(inSource(finding));
  if (remedy) facts.push(fact("Remedy", withCode(remedy)));
  return html`<section class="observation"><h2>${kind}${step === null ? "" : ` at step ${step}`}</h2><dl>${facts}</dl></section>`;
}

function withCode(text: string) {
  return html`${text.split("`").map((part, index) => (index % 2 ? html`<code>${part}</code>` : part))}`;
}

function linked(text: string, report: Report) {
  const known: Place[] = [
    ...report.ranks.flatMap(({ stack }) => stack),
    ...report.sequences.flatMap(({ columns }) =>
      columns.flatMap(({ cells }) => cells.flatMap(({ place }) => place ?? [])),
    ),
    ...report.observations.flatMap(({ place }) => place ?? []),
    ...[...report.findings, ...report.observations.flatMap(({ finding }) => finding ?? [])].map(
      ({ filename, location }) => ({ filename, row: location.row }),
    ),
  ];
  const paths = new Map(known.map(({ filename, row }) => [`${path.posix.basename(filename)}:${row}`, filename]));
  return text.split(PLACE).map((part, index) => {
    const [, name, row] = /^(?:File ")?(.+?)(?:", line |:)(\d+)$/.exec(part) ?? [];
    if (index % 2 === 0 || !name || name.startsWith("<")) return part;
    return link({ filename: paths.get(part) ?? name, row: Number(row) }, part);
  });
}
